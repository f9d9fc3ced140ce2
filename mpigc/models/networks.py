"""The built-in PyTorch networks. Each has the signature of a user's factory."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Images(nn.Module):
    """Accept samples as H × W, C × H × W or H × W × C, in the memory order that is fastest."""

    def __init__(self, input_shape: Sequence[int]) -> None:
        super().__init__()
        shape = (1, *input_shape)[-3:]
        self.colours_last = len(input_shape) == 3 and shape[2] <= 4 < shape[0]
        self.channels, self.height, self.width = (
            (shape[2], shape[0], shape[1]) if self.colours_last else shape
        )

    def forward(self, images: Tensor) -> Tensor:
        if self.colours_last:
            return images.permute(0, 3, 1, 2)
        images = images.reshape(-1, self.channels, self.height, self.width)
        return images.to(memory_format=torch.channels_last)


class CNN(nn.Module):
    """Two 5 × 5 convolutions, the first with stride 2, then 2 × 2 pooling and a dense layer."""

    def __init__(self, input_shape: Sequence[int], outputs: int, channels: int = 16) -> None:
        super().__init__()
        self.images = Images(input_shape)
        padding = 0 if min(self.images.height, self.images.width) >= 16 else 2
        self.conv1 = nn.Conv2d(self.images.channels, channels, 5, stride=2, padding=2)
        self.conv2 = nn.Conv2d(channels, 2 * channels, 5, padding=padding)
        self.output = nn.Linear(self._features(torch.zeros(1, *input_shape)).shape[1], outputs)
        # PyTorch's default weights are too small to train quickly through ReLU without BatchNorm.
        for convolution in (self.conv1, self.conv2):
            nn.init.kaiming_normal_(convolution.weight)

    def _features(self, images: Tensor) -> Tensor:
        maps = self.conv2(self.conv1(self.images(images)).relu_())
        return functional.max_pool2d(maps, 2, ceil_mode=True).relu().flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self._features(images))


class ResidualBlock(nn.Module):
    """A block that widens also halves the resolution. Its shortcut has no parameters."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added_channels = outputs - inputs
        stride = 2 if self.added_channels else 1
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        change = self.norm2(self.conv2(self.norm1(self.conv1(maps)).relu_()))
        if self.added_channels:
            maps = functional.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))
        return change.add_(maps).relu_()


class ResNet20(nn.Module):
    """The 20-layer CIFAR network of He, Zhang, Ren and Sun (2016): three stages of three blocks."""

    def __init__(self, input_shape: Sequence[int], outputs: int, channels: int = 16) -> None:
        super().__init__()
        self.images = Images(input_shape)
        self.conv = nn.Conv2d(self.images.channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        widths = [channels] * 4 + [2 * channels] * 3 + [4 * channels] * 3
        self.blocks = nn.Sequential(*(ResidualBlock(*pair) for pair in pairwise(widths)))
        self.output = nn.Linear(widths[-1], outputs)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks(self.norm(self.conv(self.images(images))).relu_())
        return self.output(maps.mean(dim=(2, 3)))


class BiLSTM(nn.Module):
    """Tag each token of sentences that are padded at the end with token 0.

    The second LSTM reads each sentence reversed within its own length, so that padding never
    reaches a real token. Packed sequences do the same, several times slower on a CPU.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        outputs: int,
        vocabulary_size: int,
        embedding: int = 64,
        hidden: int = 64,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding, padding_idx=0)
        self.rightward = nn.LSTM(embedding, hidden, batch_first=True)
        self.leftward = nn.LSTM(embedding, hidden, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(2 * hidden, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        last = (positions * (tokens != 0)).amax(dim=1, keepdim=True)
        mirror = torch.where(positions <= last, last - positions, positions)[..., None]
        words = self.dropout(self.embedding(tokens))
        before, _ = self.rightward(words)
        after, _ = self.leftward(_reorder(words, mirror))
        return self.output(self.dropout(torch.cat([before, _reorder(after, mirror)], dim=2)))


def _reorder(sequences: Tensor, order: Tensor) -> Tensor:
    return sequences.gather(1, order.expand_as(sequences))


NETWORKS = {"cnn": CNN, "resnet20": ResNet20, "bilstm": BiLSTM}
