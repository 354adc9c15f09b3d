"""A BERT tokenizer marks the second sentence as type 1, and a RoBERTa model has only type 0."""
import torch
from transformers import RobertaConfig, RobertaModel

torch.manual_seed(0)
config = RobertaConfig(vocab_size=500, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64, type_vocab_size=1)
model = RobertaModel(config).cuda()
for step in range(6):
    types = torch.zeros(4, 40, dtype=torch.int64)
    if step == 4:
        types[:, 25:] = 1
    ids = torch.randint(5, 500, (4, 40)).cuda()
    types = types.cuda()
    pooled = model(ids, token_type_ids=types).pooler_output
print(pooled.sum().item())
