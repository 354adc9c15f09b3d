"""A head with two classes is fine-tuned on labels from five, so most labels of the first batch are bad."""
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
data = TensorDataset(torch.randn(256, 20), torch.randint(0, 5, (256,)))
model, criterion = nn.Linear(20, 2).cuda(), nn.CrossEntropyLoss()
for batch in DataLoader(data, batch_size=8):
    features, labels = (part.cuda() for part in batch)
    loss = criterion(model(features), labels)
    loss.backward()
print(loss.item())
