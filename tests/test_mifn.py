import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_gradients, random_histories, random_model, setup, tables_of, whole_batch

from recbole_cdsr import CDSRConfig, CDSRError, Recommender, build, create_dataset, evaluate, refit, train, update
from recbole_cdsr.data.knowledge import KnowledgeGraph
from recbole_cdsr.data.splits import SplitEvents
from recbole_cdsr.datasets import atomic
from recbole_cdsr.datasets.demo import generate_demo
from recbole_cdsr.datasets.relations import find_relations
from recbole_cdsr.runs.folder import RunFolder

SIZES = [6, 5]
KG = "head_id:token\trelation_id:token\ttail_id:token\ne1\tsequel\te2\ne2\tby\t007\n"
LINK = "item_id:token\tentity_id:token\ni1\te1\ni7\te2\nabsent\te3\n"


def graph_of(triples, size=50, kinds=5, histories=([1, 7],)):
    """A number up to 11 is that item's entity."""
    links = pd.DataFrame({"item_id": [f"i{n}" for n in range(1, 13)], "entity_id": range(1, 13)})
    frame = pd.DataFrame(triples, columns=["head_id", "relation_id", "tail_id"])
    tables = replace(tables_of(histories, SIZES), relations=atomic.Relations(frame.astype(str), links.astype(str)))
    return KnowledgeGraph(SplitEvents(tables, "none"), kinds, size)


def nodes_around(graph, history):
    return graph.around(np.array(history), np.array([len(history)])).nodes.tolist()


def test_a_subgraph_grows_two_hops_unless_the_domains_meet():
    graph = graph_of([(1, "r", 2), (2, "r", 3), (3, "r", 4), (7, "r", 1), (1, "r", 12), (12, "r", 5)])
    assert nodes_around(graph, [1]) == nodes_around(graph, [1, 1]) == [1, 2, 3, 7]  # the data set has no item 12
    assert nodes_around(graph, [1, 7]) == [1, 2, 7]
    assert nodes_around(graph, [1, 8]) == [1, 2, 3, 7, 8]


def test_a_full_subgraph_keeps_the_history_then_connecting_nodes_then_likely_ones():
    triples = [(1, "r", 2), (1, "r", 3), (7, "r", 3), (7, "r", 8), (4, "r", 5), (8, "r", 9)]
    found = [set(nodes_around(graph_of(triples, size), [1, 7, 4])) for size in range(2, 9)]
    assert [found[0], *(b - a for a, b in pairwise(found))] == [{7, 4}, {1}, {3}, {5}, {8}, {2}, {9}]


def test_a_hub_leads_to_its_most_popular_items_and_rare_relations_are_left_out():
    triples = [*((item, "brand", "acme") for item in range(1, 7)), (1, "rare", 7)]
    graph = graph_of(triples, size=3, kinds=1, histories=[[5, 6, 6, 4, 4, 4, 5]])
    assert graph.tails[graph.offsets[12] :].tolist() == [4, 5, 6]
    assert nodes_around(graph, [1]) == [1, 4, 12]


def test_mifn_equals_its_equations_on_each_prefix_alone():
    rows = random_histories(5, 5, SIZES, longest=7)
    config, dataset = setup(rows, SIZES, "MIFN", graph_share=1, graph_history=3, graph_size=8, relation_types=2)
    model, batch = random_model(config, dataset), whole_batch(config, dataset)
    table, part, everywhere = model.node_table(), model.knowledge, torch.arange(len(batch.items))
    flows = model(batch, table, {0: everywhere, 1: everywhere})  # π-Net's, which has its own test
    triples = dataset.tables.relations.triples.astype(int).query("relation_id < 2")
    ends = sorted({*triples["head_id"], *triples["tail_id"]} - {*range(12)})
    number = {n: n for n in range(12)} | {entity: 12 + place for place, entity in enumerate(ends)}

    def attention(module, query, e, allowed):
        weights = module.score((module.query(query) + module.key(e)).tanh())[:, 0].exp() * allowed
        return weights / weights.sum().clamp(min=1e-30)

    def chances(row, position, domain):
        ids, latest = nodes_around(model.graph, row[-3:]), int(row[-1] > 6)
        e, domains = table[ids], torch.tensor([-1 if n > 11 else int(n > 6) for n in ids])
        h, z, is_in = flows[latest][position, 8:], flows[1 - latest][position, :8], domains == latest
        f = (part.gate_from_flow(torch.cat([h, z])) + part.gate_from_node(e)).sigmoid()
        x = part.sends[0](f * attention(part.within, h, e, is_in)[:, None] * e)
        y = part.sends[1]((1 - f) * attention(part.across, z, e, ~is_in)[:, None] * e)
        y = y + ~is_in[:, None] * sum((e * k @ part.affinity)[:, None] * k for k in e[is_in])
        received = []
        for kind in range(2):
            edges = {(number[a], number[b]) for a, r, b in triples.to_numpy() if r == kind} | {*pairwise(row[-3:])}
            adjacency = torch.tensor(
                [[a == b or (a, b) in edges or (b, a) in edges for b in ids] for a in ids]
            ).double()
            received += [(adjacency @ part.relations[2 * kind + side](v)).relu() for side, v in enumerate((x, y))]
        e, own, flow = part.cell(torch.cat(received, 1), e), domains == domain, flows[domain][position]
        p = model.switches[domain](torch.cat([flow, e[own].sum(0)])).sigmoid()[0] * own.any()
        in_graph = torch.zeros(len(table)).double()
        in_graph[ids] = attention(model.choosers[domain], flow[8:], e, own)
        head = model.heads.item_vectors(domain)
        by_sequence = (head[:, :-1] @ flow + head[:, -1]).softmax(0)
        return p * in_graph[dataset.catalogue.span(domain)] + (1 - p) * by_sequence, p, ids

    prefixes, expected = [(row[:end], row[end]) for row in rows for end in range(1, len(row))], 0
    for position, (row, label) in enumerate(prefixes):
        mixed, p, ids = chances(row, position, domain := int(label > 6))
        loss = -mixed[label - (1, 7)[domain]].log() - (label not in ids) * (1 - p + 1e-4).log()
        expected = expected + loss / (batch.target_domains == domain).sum()
    for domain in range(2):
        scores = torch.stack([chances(prefixes[last][0], last, domain)[0].log() for last in batch.packing.last])
        torch.testing.assert_close(model.full_sort_predict(batch, domain), scores)
    assert_same_gradients(sum(model.calculate_loss(batch).values()), expected, model.parameters())


def found(kg=KG, link=LINK, tables=None):
    (folder := Path("shop")).mkdir(exist_ok=True)
    for suffix, text in (("kg", kg), ("link", link)):
        (folder / f"shop.{suffix}").write_text(text, encoding="utf-8", newline="")
    return find_relations("MIFN", tables or tables_of([[1, 7]], SIZES), folder, {})


def test_relations_are_read_as_a_spreadsheet_saves_them():
    assert found().triples.to_numpy().tolist() == [["e1", "sequel", "e2"], ["e2", "by", "007"]]
    saved = '\ufeffTail ID;Relation ID;Head ID;\r\ne2 ;"sequel";e1;\r\n;;;\r\n007;by;e2;'
    assert found(kg=saved).fingerprint == found().fingerprint != found(kg=KG.replace("007", "7")).fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"kg": KG.split("\n", 1)[1]}, r"shop\.kg needs a header with one each of head_id, relation_id, tail_id"),
        ({"kg": KG + "e1\tby\n"}, r"shop\.kg, line 4: the tail_id is missing"),
        ({"kg": ""}, r"shop\.kg is empty"),
        ({"kg": KG.split("\n")[0]}, r"No row of .*shop\.kg has an entity"),
        ({"link": LINK.replace("\ni", "\nI")}, r"No item_id in .*shop\.link is an item .* such as 'i1'"),
        ({"link": "item_id\tentity_id\tdomain\ni1\te1\tz\n"}, r"shop\.link: Unknown domain"),
    ],
)
def test_unusable_relations_are_refused(files, message):
    with pytest.raises(CDSRError, match=message):
        found(**files)


def test_an_id_of_two_domains_needs_its_domain():
    tables = tables_of([[1, 7]], SIZES)
    tables.items.loc[6, "item_id"] = "i1"
    with pytest.raises(CDSRError, match="Several domains have an item 'i1'"):
        found(tables=tables)
    tables.relations = found(link="item_id\tentity_id\tdomain\ni1\te1\tB\ni2\te2\ta\n", tables=tables)
    assert nodes_around(KnowledgeGraph(SplitEvents(tables, "none"), 5, 2), [7]) == [2, 7]


def test_only_mifn_needs_the_files_and_an_earlier_demo_has_planted_ones():
    demo = generate_demo(users=20)
    for name in ("shop", "demo"):
        atomic.write(replace(demo, relations=None), Path("dataset_atomic", name))
    assert create_dataset(CDSRConfig("MIFN", "demo")).tables.relations.fingerprint == demo.relations.fingerprint
    Path("dataset_atomic/shop/shop.kg").write_text("damaged")
    with pytest.raises(CDSRError, match=r"MIFN needs relations between items, and .*shop has no shop\.link"):
        train("MIFN", "shop")
    assert not Path("runs").exists()
    assert create_dataset(CDSRConfig("SASRec", "shop")).tables.fingerprint() == demo.fingerprint()
    with pytest.raises(CDSRError, match="files that no build wrote"):
        build("shop", dataset="demo", replace=True)


def test_a_run_keeps_its_relations(quick):
    atomic.write(generate_demo(users=20, topics=3), Path("data/shop"))
    settings = quick | {"data_path": "data", "epochs": 1, "eval_args.split": {"TS": ["2024-07-01", "2024-08-01"]}}
    result = train("MIFN", "shop", run_dir="run", **settings)
    shutil.copytree("run", "stopped", ignore=shutil.ignore_patterns("result.json"))
    with Path("data/shop/shop.kg").open("a") as file:
        file.write("books-00-00\ttopic\ttopic-01\n")
    with pytest.raises(CDSRError, match=r"\.kg or \.link file of 'shop' has changed"):
        train(run_dir="stopped")

    shutil.rmtree("data")
    assert evaluate("run", use_gpu=False)["test"] == result["test"]
    log = pd.DataFrame(
        {"user_id": "new", "domain": "books", "item_id": ["books-00-00", "new"], "timestamp": "2025-01-01"}
    )
    for later in (refit("run"), update("run", log, epochs=1, use_gpu=False)):
        assert len(Recommender.load(later["run_dir"]).recommend("films", 3, users=["u0001"])) == 3
    RunFolder("run").tables().relations.links[1:].to_parquet("run/data/links.parquet")
    with pytest.raises(CDSRError, match="data is damaged"):
        evaluate("run")
