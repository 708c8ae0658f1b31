from pathlib import Path

import pytest

from recbole_cdsr.model.encoders import SASEncoder
from recbole_cdsr.model.recommenders.sasrec import SASRec
from recbole_cdsr.ranking.blend import Blend
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.testing import ModelContract, planted_data

FAST = ModelContract.settings | {"train_batch_size": 40, "learning_rate": 0.02}  # a step's cost is mostly overhead
BRIEF = FAST | {"epochs": 2, "dropout_prob": 0.1}
PAIRS = FAST | {"epochs": 9, "eval_step": 9}


class TestABXI(ModelContract):
    model = "ABXI"
    settings = FAST


class TestABXIPlus(ModelContract):
    model = "ABXIPlus"
    settings = FAST | {"ensemble_size": 2}


class TestCACDSR(ModelContract):
    model = "CA-CDSR"
    settings = FAST


class TestC2DSR(ModelContract):
    model = "C2DSR"
    settings = FAST


class TestSASRec(ModelContract):
    model = "SASRec"
    settings = FAST


class TestSASRecOnEachDomainAlone(ModelContract):
    model = "SASRec"
    settings = FAST | {"history": "own_domain"}


class TestGRU4Rec(ModelContract):
    model = "GRU4Rec"
    settings = FAST


class TestBERT4Rec(ModelContract):
    model = "BERT4Rec"
    settings = FAST | {"epochs": 25, "weight_decay": 0.1, "dropout_prob": 0.1, "mask_ratio": 0.3}


class TestTriCDR(ModelContract):
    model = "Tri-CDR"
    settings = FAST


class TestPiNet(ModelContract):
    model = "PiNet"
    settings = FAST


class TestCDSASRec(ModelContract):
    model = "CD-SASRec"
    settings = BRIEF


class TestCDASR(ModelContract):
    model = "CD-ASR"
    settings = BRIEF


class TestMGCL(ModelContract):
    model = "MGCL"
    settings = BRIEF


class TestDREAM(ModelContract):
    model = "DREAM"
    settings = BRIEF


class TestMIFN(ModelContract):
    model = "MIFN"
    settings = FAST | {"epochs": 1}


class TestNCF(ModelContract):
    model = "NCF"
    settings = PAIRS


class TestCoNet(ModelContract):
    model = "CoNet"
    settings = PAIRS


class TestPop(ModelContract):
    model = "Pop"
    settings = {}
    learns_structure = False


class TestTrending(ModelContract):
    model = "Trending"
    settings = {}
    learns_structure = False


class TestRepeat(ModelContract):
    model = "Repeat"
    settings = {}
    learns_structure = False


class TestItemKNN(ModelContract):
    model = "ItemKNN"
    settings = {}


class TestBPR(ModelContract):
    model = "BPR"


class TestNeuMF(ModelContract):
    model = "NeuMF"


class TestSRGNN(ModelContract):
    model = "SRGNN"
    settings = ModelContract.settings | {"epochs": 3, "train_batch_size": "auto"}


class TestABXILive(ModelContract):
    model = "ABXILive"
    settings = FAST | {"ensemble_size": 1}

    def test_the_contract_reaches_the_blend(self, run, pipeline, monkeypatch):
        monkeypatch.setattr(Blend, "features", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            self.test_reloads_to_the_same_scores(run)
        with pytest.raises(ZeroDivisionError):
            self.test_recommend_puts_the_target_at_its_rank(run, pipeline)


class TestExampleModel(ModelContract):
    model = Path(__file__).parents[1] / "examples" / "recency_model.py"


def test_the_contract_catches_a_model_that_looks_ahead(tmp_path):
    class Peeking(SASRec):
        def new_encoder(self):
            return SASEncoder(self.settings, self.max_seq_length, causal=False)

    class Contract(ModelContract):
        model = Peeking
        settings = FAST | {"epochs": 1, "temperature": 1, "train_neg_sample_args": {"sample_num": 8}}

    pipeline = RunFolder(Contract.train_on(planted_data(), tmp_path)).load(Peeking, {})
    with pytest.raises(AssertionError, match="depends on later events"):
        Contract().test_no_position_sees_later_events(pipeline)
