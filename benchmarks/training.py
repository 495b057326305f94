"""Training and scoring on the CPU, in turn with DGL, GraphBolt and PyG. It installs them on its first run.

python -m benchmarks.training [large scoring tasks shapes twins accuracy precision time]

Each section replaces its table in docs/benchmarks.md, and `large` draws docs/speed.svg.
"""

import sys

import pipeline
from benchmarks.measure import DOCS, publish_table
from benchmarks.peers import run_side
from benchmarks.sides.common import DROPOUT, LR
from benchmarks.workloads import CLASSES, LARGE, MEDIUM, MOLECULES, THIN, TYPED, WIDE

OURS, PEERS = "Graphmill", ("DGL", "GraphBolt", "PyG")
KINDS = ("sage", "gcn", "gin", "gat")
_VARIANTS = {"sage": "aggregator", "gat": "attention"}


def _arrays(config):
    """The files that the peers read."""
    opened = pipeline.open_graph(config)
    view, store = opened.view, opened.view.store

    def files(folder):
        return {path.stem: str(path) for path in folder.glob("*.npy")}

    def edges(relation):
        return files(
            (view.subgraph and view.subgraph.visible(store, relation))
            or store.artifact.path / store.place(relation)
        )

    return {
        "features": {name: str(view.features.path / f"{store.place(name)}.npy") for name in store.nodes},
        "relations": [(relation, edges(relation)) for relation in store.relations],
        **{split: files(opened.dataset.artifact.path / split) for split in ("train", "test")},
    }


def case(
    name,
    workload,
    kind="sage",
    variant=None,
    layers=3,
    hidden=256,
    batch=1024,
    sampler="uniform",
    work="step",
    fanout=10,
    precision="fp32",
    epochs=2,
    **sections,
):
    model = {"kind": kind, "layers": layers, "hidden": hidden, "dropout": DROPOUT} | (
        {_VARIANTS[kind]: variant} if variant else {}
    )
    train = {
        "batch_size": batch,
        "lr": LR,
        "weight_decay": 0,
        "precision": precision,
        "device": "cpu",
        "epochs": epochs,
    }
    drawing = {"kind": sampler, "fanouts": [fanout] * layers} | sections.pop("drawing", {})
    config = workload.write().config(model=model, sampler=drawing, train=train, **sections)
    job = pipeline.load_config(config)
    settings = {
        "kind": kind,
        "variant": variant,
        "layers": layers,
        "hidden": hidden,
        "batch": batch,
        "sampler": sampler,
    }
    task = {
        "level": job.task.level,
        "target": job.target,
        "classes": CLASSES,
        "epochs": epochs,
        "work": work,
    }
    return {
        "name": name,
        "config": config,
        "arrays": _arrays(config),
        "fanouts": drawing["fanouts"],
        **settings,
        **task,
    }


def compare(entries, figure="ms"):
    """{side: {name: figure}}, from pairs of a case and the peers that can run it."""
    sides = [OURS, *dict.fromkeys(peer for _, peers in entries for peer in peers)]
    found = {
        side: run_side(side, [one for one, peers in entries if side in (OURS, *peers)]).output
        for side in sides
    }
    return {
        side: {name: figures[figure] for name, figures in output.items()} for side, output in found.items()
    }


def _cell(value):
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _against(found, name, peers):
    theirs = [found[peer].get(name) for peer in peers]
    return [*map(_cell, theirs), f"**{min(filter(None, theirs)) / found[OURS][name]:.1f}x**"]


def step_table(section, entries):
    found = compare(entries)
    peers = list(found)[1:]
    rows = [[name, _cell(ours), *_against(found, name, peers)] for name, ours in found[OURS].items()]
    publish_table(section, ["Step, ms", OURS, *peers, "Against the fastest"], rows)


def _chart(found):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure((9, 2.3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 4, sharey=True), found[OURS], strict=True):
        values = [found[side][name] for side in (OURS, *PEERS)]
        axes.bar_label(
            axes.barh([OURS, *PEERS], values, color=["#1f6feb", *["#b1bac4"] * 3]),
            list(map(_cell, values)),
            padding=3,
        )
        axes.set(title=name, xticks=[], xlim=(0, 1.35 * max(values)), ylim=(3.6, -0.6))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Milliseconds for a training step on 113M edges, on two CPU cores", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def large():
    tuned = [f"{peer}, tuned" for peer in PEERS]
    found = compare([(case(kind.upper(), LARGE, kind), [*PEERS, *tuned]) for kind in KINDS])
    rows = [
        [name, _cell(ours), *_against(found, name, PEERS), *_against(found, name, tuned)]
        for name, ours in found[OURS].items()
    ]
    publish_table(
        "large", ["Step, ms", OURS, *PEERS, "Against the fastest", *tuned, "Against the fastest"], rows
    )
    _chart(found)


def scoring():
    ways = {
        "Graphmill": (OURS, "score"),
        "DGL, the whole graph at once": ("DGL", "score"),
        "DGL, layer by layer": ("DGL", "score by layer"),
    }
    found = {name: run_side(side, [case("", LARGE, work=work)]) for name, (side, work) in ways.items()}
    seconds = {name: measured.output[""]["seconds"] for name, measured in found.items()}
    rows = [
        [name, _cell(took), f"{took / seconds[OURS]:.1f}x", f"{found[name].gigabytes:.1f}"]
        for name, took in seconds.items()
    ]
    publish_table(
        "scoring", ["Scoring all of Large with SAGE", "Seconds", "Over Graphmill's", "Peak resident GB"], rows
    )


def tasks():
    link = {"task": {"level": "link"}, "drawing": {"negatives_per_link": 1}}
    entries = [(case("512 links of Medium, with a negative each", MEDIUM, batch=512, **link), PEERS)]
    entries += [
        (
            case(f"{size} Molecules, GIN, 4 layers of 64", MOLECULES, "gin", None, 4, 64, size, fanout=-1),
            ["DGL", "PyG"],
        )
        for size in (32, 256)
    ]
    step_table(
        "tasks", [*entries, (case("Typed, 2 layers, against `HeteroGraphConv`", TYPED, layers=2), ["DGL"])]
    )


def shapes():
    cases = (
        case("Thin, GCN", THIN, "gcn"),
        case("Wide, SAGE", WIDE),
        case("Large, SAGE, 2 layers of 64", LARGE, layers=2, hidden=64),
    )
    step_table("shapes", [(one, PEERS) for one in cases])


def twins():
    def twin(name, kind="sage", variant=None, peers=("DGL",), **more):
        return case(name, MEDIUM, kind, variant, 2, 128, **more), peers

    entries = [twin(f"`sage`, `{name}`", "sage", name) for name in ("mean_self", "max", "lstm")]
    entries += [twin(f"`gat`, `{name}`", "gat", name) for name in ("gatv2", "dot")]
    entries += [
        twin("`mpnn`", "mpnn"),
        *(twin(f"`{kind}`", kind, peers=["PyG"]) for kind in ("cheb", "poly", "graphnet")),
    ]
    entries += [
        twin("`labor` sampler", sampler="labor", peers=PEERS[:2]),
        twin("All neighbours", fanout=-1, batch=256, peers=PEERS),
    ]
    step_table(
        "twins", [*entries, twin("`weighted` sampler", sampler="weighted", edges={"weight": "weight"})]
    )


def accuracy():
    plain, halved = (
        [case(kind.upper(), MEDIUM, kind, None, 2, 128, work="accuracy", precision=way) for kind in KINDS]
        for way in ("fp32", "bf16")
    )
    names = [f"{kind.upper()}, 8 epochs" for kind in ("gcn", "gat")]
    plain += [case(name, MEDIUM, name[:3].lower(), None, 2, 128, work="accuracy", epochs=8) for name in names]
    found = compare([(one, ["DGL"]) for one in plain], "accuracy")
    found[f"{OURS}, bf16"] = compare([(one, ()) for one in halved], "accuracy")[OURS]
    rows = [
        [side, *(f"{values[name]:.2f}" if name in values else "" for name in found[OURS])]
        for side, values in found.items()
    ]
    publish_table("accuracy", ["Test accuracy on Medium after 2 epochs", *found[OURS]], rows)


def precision():
    shapes = {kind.upper(): (kind,) for kind in KINDS} | {"SAGE, 2 layers of 128": ("sage", None, 2, 128)}
    cases = [
        case(f"{way} {name}", LARGE, *shape, precision=way)
        for name, shape in shapes.items()
        for way in ("fp32", "bf16")
    ]
    found = compare([(one, ()) for one in cases])[OURS]
    rows = [[way, *(_cell(found[f"{way} {name}"]) for name in shapes)] for way in ("fp32", "bf16")]
    publish_table("precision", ["Graphmill's step on Large, ms", *shapes], rows)


def time():
    dated = {"nodes": {"time": "time"}, "edges": {"time": "time"}}
    ways = {
        "`uniform`, ignoring time": ("uniform", {"time_safe": False}),
        "`uniform`": ("uniform", {}),
        "`recent`": ("recent", {}),
    }
    cases = [
        case(
            f"{work} {name}",
            MEDIUM,
            "gcn" if work == "step" else "sage",
            sampler=kind,
            work=work,
            drawing=more,
            **dated,
        )
        for name, (kind, more) in ways.items()
        for work in ("sample", "step")
    ]
    found = compare([(one, ()) for one in cases])[OURS]
    plain = next(iter(ways))
    rows = [
        [
            name,
            *(
                f"{_cell(found[f'{work} {name}'])} "
                f"({found[f'{work} {name}'] / found[f'{work} {plain}']:.2f}x)"
                for work in ("sample", "step")
            ),
        ]
        for name in ways
    ]
    publish_table("time", ["Medium with times, ms", "Sampling alone", "A step of GCN"], rows)


if __name__ == "__main__":
    sections = {
        one.__name__: one for one in (large, scoring, tasks, shapes, twins, accuracy, precision, time)
    }
    for wanted in sys.argv[1:] or sections:
        sections[wanted]()
