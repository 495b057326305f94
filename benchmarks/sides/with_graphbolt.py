"""DGL's GraphBolt with `dgl.nn`."""

import dgl.graphbolt as gb
import torch
from torch.nn.functional import cross_entropy

from benchmarks.sides.common import link_loss, load, main, median_step, stepper
from benchmarks.sides.with_dgl import Stack


def open_graph(case):
    [(_, files)], [features] = case.arrays["relations"], case.arrays["features"].values()
    graph = gb.fused_csc_sampling_graph(load(files["indptr"]), load(files["indices"]).long())
    return graph, gb.BasicFeatureStore({("node", None, "feat"): gb.TorchBasedFeature(load(features))})


def run(case, opened):
    (graph, features), nodes = opened, load(case.arrays["train"]["nodes"]).long()
    model = Stack(case, features.size("node", None, "feat")[0])
    if case.level == "link":
        pipe = gb.ItemSampler(gb.ItemSet(nodes, names="node_pairs"), case.batch, shuffle=True)
        pipe = pipe.sample_uniform_negative(graph, 1).sample_neighbor(graph, case.fanouts)
        pipe = pipe.transform(lambda batch: gb.exclude_seed_edges(batch, include_reverse_edges=True))
    else:
        items = gb.ItemSet(
            (nodes[:, 0], load(case.arrays["train"]["labels"])), names=("seed_nodes", "labels")
        )
        pipe = gb.ItemSampler(items, case.batch, shuffle=True)
        pipe = (pipe.sample_layer_neighbor if case.sampler == "labor" else pipe.sample_neighbor)(
            graph, case.fanouts
        )

    def loss(batch):
        out = model(batch.blocks, batch.node_features["feat"])
        if case.level == "node":
            return cross_entropy(out, batch.labels)
        (src, dst), labels = batch.node_pairs_with_labels
        return link_loss((out[src] * out[dst]).sum(1), torch.count_nonzero(labels))

    loader = gb.DataLoader(pipe.fetch_feature(features, node_feature_keys=["feat"]))
    return median_step(lambda: loader, stepper(model, loss))


if __name__ == "__main__":
    main(open_graph, run)
