"""Models as RecBole's documentation teaches them. They import nothing of this package."""

import torch
import torch.nn.functional as F
from recbole.model.abstract_recommender import GeneralRecommender, SequentialRecommender
from recbole.model.loss import BPRLoss
from recbole.model.sequential_recommender.sasrec import SASRec
from recbole.utils import InputType
from torch import nn


class Last(SequentialRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.config, self.loss_type = config, config["loss_type"]
        self.items = nn.Embedding(self.n_items, config["width"], padding_idx=0)
        self.dropout = nn.Dropout(config["rate"] if config["use_dropout"] else 0)
        nn.init.normal_(self.items.weight, std=0.1)

    def forward(self, interaction):
        vectors = self.dropout(self.items(interaction[self.ITEM_SEQ]))
        return self.gather_indexes(vectors, interaction[self.ITEM_SEQ_LEN] - 1)

    def calculate_loss(self, interaction):
        scores, targets = self(interaction) @ self.items.weight.T, interaction[self.POS_ITEM_ID]
        penalty = (self.config["penalty"] or 0) * self.items.weight.norm()
        if self.loss_type == "CE":
            return F.cross_entropy(scores, targets), penalty
        rows = torch.arange(len(scores))
        return BPRLoss()(scores[rows, targets], scores[rows, interaction[self.NEG_ITEM_ID]]), penalty

    def full_sort_predict(self, interaction):
        return (self(interaction) @ self.items.weight.T).view(-1)


class PairsOnly(Last):
    input_type = InputType.POINTWISE
    full_sort_predict = SequentialRecommender.full_sort_predict

    def calculate_loss(self, interaction):
        return F.binary_cross_entropy_with_logits(self.predict(interaction), interaction[self.config["LABEL_FIELD"]])

    def predict(self, interaction):
        return (self(interaction) * self.items(interaction[self.ITEM_ID])).sum(1)


class Personal(Last):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = nn.Embedding.from_pretrained(torch.zeros(dataset.user_num, config["width"]), freeze=False)

    def forward(self, interaction):
        return super().forward(interaction) + self.users(interaction[self.USER_ID])


class Timed(Last):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.order = torch.arange(config["train_batch_size"])

    def forward(self, interaction):
        times = interaction[self.config["TIME_FIELD"] + self.config["LIST_SUFFIX"]]
        assert ((times > 0) == (interaction[self.ITEM_SEQ] > 0)).all()
        return super().forward(interaction)


class Scaled(SASRec):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.scale = config["scale"]

    def forward(self, item_seq, item_seq_len):
        return super().forward(item_seq, item_seq_len) * self.scale


class Tallied(GeneralRecommender):
    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.favourite = dataset.token2id(self.USER_ID, "u0299")  # which only the real data has
        self.step, self.bias = config["step"], nn.Parameter(torch.zeros(1))
        self.counts, self.other_parameter_name = torch.zeros(self.n_items), ["counts"]

    def calculate_loss(self, interaction):
        self.counts = self.counts + self.step * interaction[self.ITEM_ID].bincount(minlength=self.n_items)
        return self.bias.square()

    def predict(self, interaction):
        return self.counts[interaction[self.ITEM_ID]]
