"""GPT-2 with nn.Linear layers and separate q, k and v: python linear_gpt2.py HUB_FOLDER

Saves a fresh model as fresh.pt. Then ports the hub's weights, checks the logits against transformers',
and saves ported.pt.
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GPT2LMHeadModel

WIDTH, HEADS, LAYERS, VOCABULARY, CONTEXT = 768, 12, 12, 50257, 1024


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.c_proj = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(WIDTH, 4 * WIDTH), "c_proj": nn.Linear(4 * WIDTH, WIDTH)})

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp.c_proj(functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.ln_f, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.wte.weight

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.ln_f(self.blocks(self.wte(tokens) + self.wpe.weight[: tokens.shape[1]])))


def ported(hub: GPT2LMHeadModel) -> dict[str, Tensor]:
    state = {"head.weight": hub.lm_head.weight}
    for old, tensor in hub.transformer.state_dict().items():
        key = "blocks." + old[2:] if old.startswith("h.") else old
        value = tensor.t() if ".c_" in key else tensor
        if "c_attn" in key:
            state |= {
                key.replace("c_attn", name): part for name, part in zip("qkv", value.chunk(3), strict=True)
            }
        else:
            state[key] = value
    return state


def main() -> None:
    model, hub = Model(), GPT2LMHeadModel.from_pretrained(sys.argv[1]).eval()
    torch.save(model.state_dict(), "fresh.pt")
    model.load_state_dict(ported(hub))
    tokens = torch.arange(32)[None]
    torch.testing.assert_close(model(tokens), hub(tokens).logits, rtol=1e-4, atol=1e-3)
    torch.save(model.state_dict(), "ported.pt")


if __name__ == "__main__":
    main()
