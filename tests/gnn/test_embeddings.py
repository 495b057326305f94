import numpy as np
import torch

from gnn.distributed import Ranks
from gnn.embeddings import Embeddings
from tests.graphs import keys_for

KEPT = torch.full((4,), 0xFFFF)


def test_an_update_is_row_wise_adagrad_on_the_summed_gradient():
    keys, table, squares = keys_for(6), Embeddings(0, 3), torch.zeros(6)
    table.adopt(keys)
    expected, totals, generator = torch.zeros(6, 3), torch.zeros(6), torch.Generator().manual_seed(0)
    for nodes in (np.array([4, 1, 4, 0]), np.array([1, 1, 5, 4])):
        gradient = torch.randn(4, 3, generator=generator)
        table.train()(keys, nodes, KEPT).backward(gradient)
        table.update(*table.gradient(), squares, 0.1, Ranks())
        dense = torch.zeros(6, 3).index_add(0, torch.tensor(nodes), gradient)
        totals += dense.square().mean(1)
        expected -= (0.1 * dense / totals.sqrt()[:, None]).nan_to_num()
    torch.testing.assert_close(table.eval()(keys, np.arange(6), KEPT), expected)


def test_rows_follow_keys_and_strangers_get_zero():
    keys, trained, loaded = keys_for(5), Embeddings(0, 2), Embeddings(5, 2)
    trained.adopt(keys)
    trained.rows.normal_()
    rows = trained.eval()(keys, np.arange(5), KEPT)
    loaded.load_state_dict(trained.state_dict())
    later = np.append(keys[[3, 0]], keys_for(1, 99))
    expected = torch.cat([rows[[3, 0]], torch.zeros(1, 2)])
    assert torch.equal(loaded.eval()(later, np.arange(3), KEPT), expected)
    loaded.adopt(later)
    assert torch.equal(loaded(later, np.arange(3), KEPT), expected)
