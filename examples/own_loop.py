"""An ordinary PyTorch loop, made data-parallel and compressed by the three marked lines.

mpirun -n 2 python examples/own_loop.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import mpigc  # 1

images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
held_out = torch.arange(len(labels)) % 5 == 0
train = TensorDataset(images[~held_out], labels[~held_out])

model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
optimizer = mpigc.torch.DistributedOptimizer(optimizer, model, mpigc.compression.MaxPool(5))  # 2
loader = DataLoader(mpigc.torch.shard(train), batch_size=16, shuffle=True)  # 3
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)

for _epoch in range(20):
    for features, targets in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), targets).backward()
        optimizer.step()
    scheduler.step()

accuracy = (model(images[held_out]).argmax(dim=1) == labels[held_out]).float().mean()
print(f"test accuracy {accuracy:.3f}")
