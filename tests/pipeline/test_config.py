import json

import jsonschema
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from pipeline import UserError, load_config
from pipeline.config import reference
from pipeline.config.job import Config
from pipeline.config.load import _keys
from tests.conftest import ROOT
from tests.jobs import write

MINIMAL = "name: NO\ngraph:\n  nodes: n.csv\n  edges: {path: e.csv}\ntask: {level: node, label: y}\n"


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "job.yaml", MINIMAL)


def test_yaml_overrides_and_paths(path, tmp_path):
    config = load_config(
        path, ["train.lr=1e-3", "sampler.fanouts=[5, -1]", "graph.nodes.id=0", "cluster.memory=8GB"]
    )
    assert (config.name, config.train.lr, config.sampler.fanouts) == ("NO", 0.001, (5, -1))
    assert (config.graph.nodes[0].id, config.cluster.memory) == (0, 8 * 10**9)
    assert (config.graph.edges[0].path, config.root) == (str(tmp_path / "e.csv"), tmp_path / "work")
    assert load_config(config, ["graph.edges.0.undirected=false"]) == config
    with pytest.raises(ValidationError):
        config.name = "other"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.epoch=5", "train.epoch: unknown key. Did you mean 'epochs'"),
        ("modle.kind=gcn", "Did you mean 'model'"),
        ("graph.edges.undirectd=true", "Did you mean 'undirected'"),
        ("graph.bad_rows=skip", "graph.edges.bad_rows"),
        ("model.kind=gnc", "'gnc' is none of gcn"),
        ("train.lr=fast", "train.lr: .*'fast'"),
        ("train.lr", "not an override"),
        ("task.split=[0.5,0.2,0.2]", "add up to 1"),
        ("sampler.fanouts=[5]", "takes 2 hops"),
        ("model.kind=cheb model.order=2 sampler.fanouts=[5,5]", "takes 4 hops"),
        ("graph.nodes.features=[Y]", "cannot be a feature"),
        ("task.level=edge graph.edges.weight=y", "feature or weight"),
        ("task.level=link", "takes no label"),
        ("task.level=graph", "needs graph.graphs"),
        ("model.kind=gat model.hidden=10", "multiple of heads"),
        ("model.kind=gcn model.aggregator=max", "option of sage"),
        ("model.kind=graphnet model.routes=[nodes_to_master]", "master node"),
        ("model.scorer=dot", "link tasks only"),
        ("sampler.kind=weighted", "no edge table has a `weight`"),
        ("task.objective=regression task.class_weights=balanced", "no classes"),
        ("task.objective=regression train.metric=accuracy", "only loss, rmse"),
        ("graph.edges.time=t graph.edges.repeats=sum", "cannot be merged"),
        ("task.split={val:2024-01-01,test:2025-01-01}", "task.split"),
        ("task.split_by=time", "needs examples that have times"),
        ("sampler.kind=recent", "need times on both"),
        ("graph.nodes.time=t graph.edges.time=t sampler.window=6m", "'m' is none of s, min"),
        ("graph.nodes.time=t task.folds=5", "would train on the future"),
        ("graph.edges.time=t predict.as_of=01/02/2024", "is ambiguous"),
        ("predict.as_of=2024-02-01", "needs an edge table with a `time`"),
        ("sampler.fanouts.egde=[5,5]", "Did you mean 'edge'"),
        ("model.embeddings=[user]", "no node type"),
    ],
)
def test_mistakes_are_named(path, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(path, overrides.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "name: again\n", "line 6.*duplicate key"),
        ("name: x\n", "graph: this key is required"),
        ("", "not a config"),
    ],
)
def test_bad_files(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_config(write(tmp_path / "job.yaml", text))


@pytest.mark.parametrize("example", sorted((ROOT / "conf").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    assert load_config(example).root.resolve().is_relative_to(ROOT / "work")


def test_the_reference_is_current_and_has_every_key():
    page = (ROOT / "docs" / "config.md").read_text()
    assert page == reference.markdown(), "run: graphmill schema --markdown > docs/config.md"
    assert not {
        key
        for key in _keys(Config)
        if f"| `{key[-1]}` |" not in page and f"## `{key[0]}`" not in page * (len(key) == 1)
    }


def test_the_json_schema_takes_what_the_config_does():
    validator = jsonschema.Draft202012Validator(reference.json_schema())
    validator.check_schema(validator.schema)
    examples = [YAML(typ="safe").load(path) for path in (ROOT / "conf").glob("*.yaml")]
    short = {"name": 7, "graph": {"edges": "e.csv"}, "task": {"level": "link"}, "schedule": {"timeout": "2h"}}
    for example in [*examples, short]:
        validator.validate(json.loads(json.dumps(example, default=str)))
    assert not validator.is_valid(short | {"train": {"epocs": 3}})
    assert not validator.is_valid(short | {"sampler": {"kind": "any"}})
