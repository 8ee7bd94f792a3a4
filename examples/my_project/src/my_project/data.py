import torch
from torch.utils.data import DataLoader, Dataset


class Tokens(Dataset[dict[str, torch.Tensor]]):
    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {"input_ids": torch.arange(index, index + 512)}


def make_loader() -> DataLoader[dict[str, torch.Tensor]]:
    return DataLoader(Tokens(), batch_size=32, shuffle=True)
