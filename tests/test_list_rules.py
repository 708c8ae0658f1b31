"""Lists that a shop can send: filters on columns, caps, seen items, one list of all domains, and reasons."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import cli, tables_of
from hypothesis import given
from hypothesis import strategies as st

from recbole_cdsr import CDSRError, Recommender, build, train
from recbole_cdsr.ranking.caps import Cap, within_caps
from recbole_cdsr.ranking.state import SignalState
from recbole_cdsr.runs.folder import RunFolder
from recbole_cdsr.serving.where import ItemFilters, conditions_of

TOPICS = ["coffee", "tea", "pasta", "baking", "grill", "sushi"]
START, DAYS = pd.Timestamp("2024-01-01"), 28
ITEMS = pd.DataFrame(
    [
        (domain, f"{domain}-{topic}-{n}", f"{topic} {topic}{domain}", topic, f"brand{n % 4}", f"${n + 0.5}")
        for domain in "ab"
        for topic in TOPICS
        for n in range(16)
    ],
    columns=["domain", "item_id", "title", "topic", "brand", "price"],
)
USERS = ["u0", "u1", "u2", "u3"]


def planted_log():
    """Each user keeps to one topic and mostly to one domain, and comes back to one item. Items 15 have no event.

    In the last two days, everyone turns to a-sushi-0.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        domains = random.choice(["a", "b"], 12, p=[0.85, 0.15] if user // 6 % 2 == 0 else [0.15, 0.85])
        items = [f"{domain}-{TOPICS[user % 6]}-{random.integers(15)}" for domain in domains]
        items[1:4] = items[:1] * 3
        rows += [(f"u{user}", item, random.uniform(0, DAYS)) for item in items]
        if user >= 100:
            rows.append((f"u{user}", "a-sushi-0", random.uniform(DAYS - 2, DAYS)))
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    times = START + pd.to_timedelta(log["timestamp"], "D").dt.round("s")
    return log.assign(domain=log["item_id"].str[0], timestamp=times)


LOG = planted_log()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("list_rules")
    build("shop", log=LOG, items=ITEMS, data_path=folder)
    network = {"embedding_size": 16, "epochs": 3, "learning_rate": 0.02, "use_gpu": False, "use_text": True}
    models = {"network": ("SASRec", network), "Repeat": ("Repeat", {}), "Pop": ("Pop", {"exclude_seen": True})}
    return {
        name: train(model, "shop", data_path=folder, run_dir=folder / name, **settings)["run_dir"]
        for name, (model, settings) in models.items()
    }


def blended(run, shortlist, signal=""):
    """With the default weights, which need no fit, of all signals or of one."""
    pipeline = RunFolder(run).load(None, {}, serving=True)
    state = SignalState.derived(pipeline.dataset, True, with_model=True)
    ranker = pipeline.with_state(state).blend.ranker
    counts = [name.startswith(signal) for name in ranker.item_features + ranker.request_features]
    ranker = replace(ranker, shortlist=shortlist, weights=ranker.weights * counts)
    return Recommender(pipeline.with_state(replace(state, ranker=ranker)), quiet=True)


@pytest.fixture(scope="module")
def shops(runs):
    """A shortlist of 12 is as small a part of these domains as 128 is of a real one. Earlier releases stored none."""
    loaded = {name: Recommender.load(run, quiet=True) for name, run in runs.items()}
    return loaded | {"shortlist": blended(runs["network"], 12), "stored": blended(runs["network"], None)}


def lists_of(frame, by=("user_id", "domain")):
    return frame.groupby(list(by))["item_id"].agg(list).to_dict()


def qualifying(where, **columns):
    tables = tables_of([[1]], [len(next(iter(columns.values())))])
    items = tables.items.assign(**{f"column:{name}": pd.array(values, "str") for name, values in columns.items()})
    return np.flatnonzero(ItemFilters(replace(tables, items=items)).meeting(conditions_of(where))[0][1:]).tolist()


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"Brand": " ACME"}, [0, 1]),
        ({"brand": ["acme", "a.*"]}, [0, 1, 3]),
        ({"brand": {"not": "acme"}}, [2, 3, 4]),
        ({"brand": None}, [2]),
        ({"brand": []}, []),
        ({"stock": "1"}, [0, 1]),
        ({"stock": 1}, [0, 1]),
        ({"stock": True}, [0, 1, 4]),
        ({"stock": np.array([0, 7])}, [2, 3]),
        ({"stock": "007"}, [3]),
        ({"price": {"min": 12.5, "max": 1299}}, [0, 1, 4]),
        ('{"price": {"max": 20, "not": 20}, "stock": {"not": [false]}}', [0]),
    ],
)
def test_a_filter_reads_columns_as_people_fill_them(where, expected):
    columns = {
        "brand": ["Acme", "acme ", "", "a.*", "Abc"],
        "stock": ["1", "1.0", "0", "007", "Yes"],
        "price": ["12,50 €", "$1,299", "", "3 for 2", "20"],
    }
    assert qualifying(where, **columns) == expected


def test_a_dear_item_passes_no_low_limit_by_its_spelling():
    prices = ["Rs. 499", "Rs. 19", "1.299 €", "12,50 €", "1\u00a0299 zł", "CHF 1’299.50"]
    assert qualifying({"price": {"max": 20}}, price=prices) == [1, 3]
    assert qualifying({"price": {"min": 400}}, price=prices) == [0, 2, 4, 5]


def test_dotted_dates_take_no_limit():
    with pytest.raises(CDSRError, match="holds no numbers"):
        qualifying({"launch": {"min": 2020}}, launch=["14.03.2024", "15.03.2024"])


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("price < 20", "Write JSON"),
        ("[" * 100_000, "Write JSON"),
        ('{"price": {"min": 1}, "price": {"max": 2}}', "twice"),
        (["price"], "maps columns to values"),
        ({"prize": 1}, "Did you mean 'price'"),
        ({"price": {"maximum": 2}}, "Did you mean 'max'"),
        ({"price": {}}, "is empty"),
        ({"price": {"min": 3, "max": 2}}, "min above its max"),
        ({"price": {"max": "__import__('os')"}}, "needs a number"),
        ('{"price": {"max": NaN}}', "needs a number"),
        ({"price": [[1]]}, "needs text or a number"),
        ({"price": range(10_001)}, "up to 10,000"),
        ({"launch": {"min": 2020}}, "holds no numbers, but '2024-01-01'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_filter_is_refused(where, message):
    with pytest.raises(CDSRError, match=message):
        qualifying(where, price=["1"], launch=["2024-01-01"])


def plainly_capped(values, limits):
    """The places that stay, of entries that have a value for each limit."""
    counts, kept = Counter(), []
    for place, own in enumerate(values):
        keys = [key for key in enumerate(own) if key[1]]
        if all(counts[key] < limits[key[0]] for key in keys):
            counts.update(keys)
            kept.append(place)
    return kept


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 999))
def test_caps_skip_what_a_plain_loop_skips(limits, seed):
    random = np.random.default_rng(seed)
    codes, items = random.integers(6, size=(len(limits), 50)), random.integers(50, size=(3, 30))
    stays = within_caps(items, np.ones(items.shape, bool), list(map(Cap, codes, limits)))
    assert [np.flatnonzero(row).tolist() for row in stays] == [plainly_capped(codes.T[row], limits) for row in items]


@pytest.mark.parametrize("name", ["stored", "network", "Repeat"])
def test_a_list_is_the_whole_order_without_what_the_rules_bar(shops, name):
    """These runs score every item, so the reference is exact. Items without an event tie."""
    recommender, had = shops[name], set(zip(LOG["user_id"], LOG["item_id"], strict=True))
    whole = recommender.recommend(top_k=999, users=USERS, item_columns=["brand", "topic", "price"])
    is_had = pd.Series(list(zip(whole["user_id"], whole["item_id"], strict=True))).isin(had)
    is_cheap = whole["price"].str[1:].astype(float) <= 9
    for options, kept in [
        ({"where": {"price": {"max": 9}, "brand": "brand1"}}, is_cheap & (whole["brand"] == "brand1")),
        ({"seen": "only"}, is_had),
        ({"seen": "never", "where": {"price": {"max": 9}}}, ~is_had & is_cheap),
    ]:
        found = recommender.recommend(top_k=5, users=USERS, **options)
        expected = whole[kept].groupby(["user_id", "domain"]).head(5)
        assert lists_of(found) == lists_of(expected)
        assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["shortlist", "stored", "network"])
@pytest.mark.parametrize("merge_domains", [False, True])
def test_a_capped_list_looks_as_deep_as_it_must(shops, name, merge_domains, monkeypatch):
    monkeypatch.setattr("recbole_cdsr.ranking.lister._DEEPER_EACH_TIME", 2)
    monkeypatch.setattr("recbole_cdsr.ranking.lister._FIRST_DEPTH", 4)
    monkeypatch.setattr("recbole_cdsr.ranking.merging.SHARING_ITEMS", 4)
    by = ["user_id"] if merge_domains else ["user_id", "domain"]
    own_blocks = pd.DataFrame({"user_id": ["u1", "u3"], "item_id": ["a-sushi-0", "b-baking-3"]})
    options = {"users": USERS, "merge_domains": merge_domains, "block": own_blocks, "item_columns": ["topic", "brand"]}
    whole = shops[name].recommend(top_k=999, **options)
    expected = [own.iloc[plainly_capped(own[["topic", "brand"]].values, [1, 2])[:5]] for _, own in whole.groupby(by)]
    found = shops[name].recommend(top_k=5, max_per={"topic": 1, "brand": 2}, **options)
    assert lists_of(found, by) == lists_of(pd.concat(expected), by)
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * len(expected)
    assert len(shops[name].recommend(top_k=9, max_per={"brand": 1}, **options)) == 4 * len(expected)


@pytest.mark.parametrize(
    "options",
    [
        {"where": {"topic": ["grill", "sushi"]}},
        {"where": {"topic": "grill", "brand": "brand1"}},
        {"seen": "only"},
        {"allow": pd.DataFrame({"user_id": "u0", "item_id": ITEMS["item_id"][40::5]})},
    ],
    ids=["many", "few", "seen", "own"],
)
def test_rules_come_before_the_shortlist_so_the_ranker_orders_a_full_list(shops, options):
    found, exact = (shops[name].recommend(top_k=4, users=["u0"], **options) for name in ("shortlist", "stored"))
    assert found["domain"].tolist() == exact["domain"].tolist()
    scores = shops["stored"].recommend(top_k=999, users=["u0"], **options).set_index("item_id")["score"]
    assert found["score"].tolist() == pytest.approx(scores[found["item_id"]].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["shortlist", "stored", "network", "Repeat", "Pop"])
def test_a_merged_list_leans_to_the_domain_that_comes_next_and_keeps_each_domains_order(shops, name):
    users = [f"u{user}" for user in range(24)]
    merged = shops[name].recommend(top_k=8, users=users, merge_domains=True)
    assert merged["rank"].tolist() == [*range(1, 9)] * 24
    assert (merged.groupby("user_id")["score"].diff().dropna() <= 0).all()
    apart = lists_of(shops[name].recommend(top_k=8, users=users))
    assert all(items == apart[key][: len(items)] for key, items in lists_of(merged).items()) or name == "Pop"
    is_usual = (merged["user_id"].str[1:].astype(int) // 6 % 2 == 0) == (merged["domain"] == "a")
    assert 0.65 < is_usual.mean() < 1
    capped = shops[name].recommend(top_k=4, users=users, merge_domains=True, max_per={"domain": 2})
    assert capped.groupby(["user_id", "domain"]).size().tolist() == [2] * 48


def test_a_filter_moves_no_merged_score(shops):
    whole = shops["stored"].recommend(top_k=999, users=[*USERS, "nobody"], merge_domains=True)
    whole = whole.set_index(["user_id", "item_id"])
    where = {"topic": "grill", "price": {"max": 4}}
    found = shops["stored"].recommend(users=[*USERS, "nobody"], merge_domains=True, where=where)
    found = found.set_index(["user_id", "item_id"])["score"]
    assert found.tolist() == pytest.approx(whole["score"][found.index].tolist(), abs=1e-4)


def test_probabilities_are_merged_as_they_are():
    build("dated", log=LOG, items=ITEMS, split_dates=["2024-01-22", "2024-01-25"])
    recommender = blended(train("Repeat", "dated", horizon="2d")["run_dir"], 12)
    options = {"top_k": 6, "users": [*USERS, "nobody"], "where": {"price": {"max": 9}}, "reasons": True}
    expected = recommender.recommend(**options).sort_values("score", ascending=False).groupby("user_id").head(6)
    merged = recommender.recommend(merge_domains=True, **options)
    assert lists_of(merged, ["user_id"]) == lists_of(expected, ["user_id"])
    assert sorted(merged["score"]) == pytest.approx(sorted(expected["score"])) and merged["score"].between(0, 1).all()


def reasons_of(recommender, user="u0", **options):
    found = recommender.recommend("a", 999, users=[user], reasons=True, **options)
    return found.set_index("item_id")[["reason", "because_of"]]


def test_reasons_name_what_was_planted(shops):
    had = LOG.loc[LOG["user_id"] == "u0", "item_id"]
    reasons = reasons_of(shops["stored"])
    assert reasons.loc[had.mode()[0], "reason"] == "bought before"
    assert set(reasons.index[reasons["reason"] == "bought before"]) <= set(had)
    assert reasons.loc["a-sushi-0", "reason"] == "trending"
    assert reasons.loc["a-coffee-15", "reason"] == "like" and reasons.loc["a-tea-15", "reason"] == "new"
    related = reasons[reasons["reason"].isin(["goes with", "like"])]
    assert related.equals(reasons.dropna()) and (related["reason"] == "goes with").sum() >= 5
    assert related.index.str.contains("coffee").all() and related["because_of"].isin(had).all()
    assert set(reasons_of(shops["shortlist"], "nobody")["reason"]) == {"trending", "new"}


@pytest.mark.parametrize("name", ["shortlist", "network"])
def test_without_the_item_that_it_names_a_listed_item_stands_lower(shops, name):
    rows = [("new", item[0], item, START + pd.Timedelta(days=DAYS)) for item in ("a-grill-2", "a-tea-3")]
    history = pd.DataFrame(rows, columns=["user_id", "domain", "item_id", "timestamp"])
    found = shops[name].recommend("a", 10, history=history, reasons=True).dropna()
    assert len(found) >= 4
    for entry in found.itertuples():
        assert entry.item_id.split("-")[1] == entry.because_of.split("-")[1]
        without = shops[name].recommend("a", 999, history=history[history["item_id"] != entry.because_of])
        assert without.set_index("item_id")["rank"][entry.item_id] > entry.rank


def test_a_reason_is_never_one_that_the_model_ignores(shops, runs):
    assert set(reasons_of(shops["Pop"], exclude_seen=False)["reason"]) == {"popular", "new"}
    assert set(reasons_of(shops["Repeat"])["reason"]) == {"bought before", "trending", "new"}
    reasons = reasons_of(blended(runs["network"], None, "trend."))["reason"]
    assert set(reasons) <= {"trending", "new", "for you"}


def test_an_item_that_was_only_viewed_is_still_new_and_its_reason_says_so():
    log = LOG.assign(event=np.where(LOG["item_id"].str[-1] < "5", "view", "buy"))
    build("typed", log=log, event_column="event", target_events=["buy"])
    recommender = blended(train("Pop", "typed", exclude_seen=False)["run_dir"], 12)
    own = log[(log["user_id"] == "u0") & (log["domain"] == "a")].groupby("event")["item_id"].agg(set)
    again, new = (reasons_of(recommender, seen=seen)["reason"] for seen in ("only", "never"))
    assert set(again.index) == own["buy"] and set(again) == {"bought before"}
    assert set(new.index[new == "viewed before"]) == own["view"]


def test_conflicts_are_refused_and_a_misspelt_value_is_counted(shops):
    for name, options, message in [
        ("shortlist", {"seen": "only", "exclude_seen": True}, "conflicts with exclude_seen=True"),
        ("shortlist", {"seen": "never", "exclude_seen": False}, "conflicts with exclude_seen=False"),
        ("Pop", {"seen": "only"}, "this run's exclude_seen"),
        ("shortlist", {"merge_domains": True, "domain": "a"}, "takes no domain"),
        ("shortlist", {"max_per": {"brand": 0}}, "max_per"),
        ("shortlist", {"max_per": {"brant": 1}}, "Did you mean 'brand'"),
    ]:
        with pytest.raises(CDSRError, match=message):
            shops[name].recommend(**options)
    assert len(shops["Pop"].recommend("a", 2, users=["u0"], seen="only", exclude_seen=False)) == 2
    everything = {"merge_domains": True, "max_per": {"brand": 1}, "reasons": True}
    nothing = shops["shortlist"].recommend(users=USERS, where={"brand": "brand9"}, **everything)
    assert nothing.empty and nothing.attrs["unknown_values"] == 1
    assert list(shops["shortlist"].recommend(users=[], **everything)) == list(nothing)


def test_filters_follow_the_catalogue(runs):
    recommender, where = blended(runs["network"], 12), {"brand": "own label"}
    assert recommender.recommend(users=["u0"], where=where).empty
    recommender.observe(items=pd.DataFrame({"domain": "a", "item_id": ["a-tea-1", "fresh"], "brand": "Own Label"}))
    assert set(recommender.recommend(users=["u0"], where=where)["item_id"]) == {"a-tea-1", "fresh"}


def test_an_allow_list_that_is_kept_follows_the_catalogue_and_its_owner(runs):
    recommender, allow = Recommender.load(runs["Repeat"]), ["a-tea-1", "fresh"]
    recommender.prepare()

    def listed():
        return set(recommender.recommend(users=["u0"], allow=allow)["item_id"])

    assert listed() == {"a-tea-1"}
    recommender.observe(LOG[:1].assign(item_id="fresh"))
    assert listed() == {"a-tea-1", "fresh"}
    allow[0] = "b-tea-2"
    assert listed() == {"b-tea-2", "fresh"}


def test_similar_takes_the_same_rules(shops):
    options = {"merge_domains": True, "item_columns": ["brand", "price"]}
    whole = shops["network"].similar("a-tea-3", top_k=999, **options)
    cheap = whole[whole["price"].str[1:].astype(float) <= 9]
    found = shops["network"].similar("a-tea-3", top_k=7, where={"price": {"max": 9}}, max_per={"brand": 2}, **options)
    assert found["similar_item_id"].tolist() == cheap.groupby("brand").head(2)["similar_item_id"][:7].tolist()
    assert len(found) == 7 and whole["score"].is_monotonic_decreasing


def test_the_command_gives_what_python_gives(runs, shops, capsys):
    rules = ["--merge_domains", '--where={"price": {"max": 9}}', "--max_per", "brand=2", "topic=5,domain=4"]
    assert (
        cli("recommend", runs["network"], *rules, "--seen", "never", "--reasons", "--users=u0", "--output=out.csv") == 0
    )
    limits = {"brand": 2, "topic": 5, "domain": 4}
    options = {"merge_domains": True, "where": {"price": {"max": 9}}, "max_per": limits}
    expected = shops["network"].recommend(users=["u0"], seen="never", reasons=True, **options)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, check_dtype=False)
    assert cli("similar", runs["network"], "--item=a-tea-3", *rules, "--output=out.csv") == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv"), shops["network"].similar("a-tea-3", **options), check_dtype=False
    )
    assert cli("recommend", runs["network"], "--max_per=brand") == 1 and "COLUMN=N" in capsys.readouterr().err
