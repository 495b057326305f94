import copy

import torch

from gnn.optimizer import Adam


def test_it_takes_the_steps_of_torchs_adam():
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(9, 4)
    for model, optimizer in (
        (ours, Adam(ours, 0.05, 0.01)),
        (theirs, torch.optim.Adam(theirs.parameters(), 0.05, weight_decay=0.01)),
    ):
        for _ in range(5):
            model.zero_grad(set_to_none=False)
            model(x).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
