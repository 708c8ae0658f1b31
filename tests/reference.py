"""Plain, padded implementations that read a fast model's weights. Tests and benchmarks compare against them."""

import torch
import torch.nn.functional as F

OUR_MODELS = ["ABXI", "ABXIPlus", "CA-CDSR", "C2DSR", "SASRec", "GRU4Rec", "BERT4Rec", "PiNet", "Tri-CDR"]
OUR_MODELS += ["CD-SASRec", "CD-ASR", "MGCL", "DREAM", "MIFN", "NCF", "CoNet"]


def padded(batch, values):
    return torch.nn.utils.rnn.pad_sequence(list(values.split(batch.lengths.tolist())), batch_first=True)


def aligned(domains, target_domains, items, domain, alignment):
    """One row of a domain's stream, with 0 in its empty slots."""
    row, latest = [], 0
    for item, own, target in zip(items, domains, target_domains, strict=True):
        latest = item if own == domain else latest
        if alignment == "task":
            row.append(latest if target == domain else 0)
        else:
            row.append(item if own == domain else 0)
    return row


def affine(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def attention(module, queries, context, real, causal=True):
    def heads(x):
        return x.unflatten(2, (module.heads, -1)).transpose(1, 2)

    length = real.shape[1]
    allowed = real[:, None, None, :] | torch.eye(length, dtype=torch.bool)
    allowed = allowed.tril() if causal else allowed
    query, key, value = affine(module.query, queries), affine(module.key, context), affine(module.value, context)
    dropout = module.dropout.p * module.training
    mixed = F.scaled_dot_product_attention(heads(query), heads(key), heads(value), allowed, dropout_p=dropout)
    return affine(module.output, mixed.transpose(1, 2).flatten(2))


class PlainABXI:
    def __init__(self, model):
        self.model = model

    def drop(self, x):
        return F.dropout(x, self.model.settings.dropout_prob, self.model.training)

    def branch(self, module, x):
        if module is None:
            return 0
        if hasattr(module, "up"):
            return self.drop(affine(module.up, affine(module.down, x)))
        return self.drop(affine(module.w3, F.silu(affine(module.w1, x)) * affine(module.w2, x)))

    def encode(self, items, stream):
        model, real = self.model, items > 0
        later_items = real.flip(1).cumsum(1).flip(1) - real.long()
        hidden = self.drop(model.item_encoder()[items] + model.position_embedding(later_items * real))
        for block in model.blocks:
            copy, own = (0 if model.settings.shared_encoder else stream), block.dlora[stream]
            hidden = block.norm[copy](hidden + self.drop(attention(block.attention[copy], hidden, hidden, real)))
            hidden = own.norm(hidden + self.branch(block.feed_forward[copy], hidden) + self.branch(own.own, hidden))
        return hidden

    def invariant(self, merged, projected, domain):
        ilora = self.model.ilora[domain]
        return ilora.norm(merged + projected + self.branch(ilora.own, merged))

    def specific(self, items, domain):
        hidden, projector = self.encode(items, 1 + domain), self.model.projectors[domain]
        return projector.norm(hidden + self.branch(projector.own, hidden)) * (items > 0)[..., None]

    def representations(self, batch):
        """[B, L, d]"""
        model = self.model
        items, domains, targets = (padded(batch, x) for x in (batch.items, batch.domains + 1, batch.target_domains + 1))
        rows = list(zip((domains - 1).tolist(), (targets - 1).tolist(), items.tolist(), strict=True))
        merged, total = self.encode(items, 0), 0
        projected = self.branch(model.invariant_projector, merged)
        for domain in range(model.n_domains):
            stream = torch.tensor([aligned(*row, domain, model.settings.alignment) for row in rows])
            both = self.invariant(merged, projected, domain) + self.specific(stream, domain)
            total = total + both * (targets == domain + 1)[..., None]
        return total

    def loss(self, batch, negatives):
        model, domains = self.model, padded(batch, batch.target_domains + 1) - 1
        items = padded(batch, torch.cat([batch.targets[:, None], negatives], 1))
        candidates, barred = F.embedding(items, model.item_encoder()), (items == 0) & (items[..., :1] > 0)
        logits = torch.einsum("bld,blkd->blk", self.representations(batch), candidates) / model.settings.temperature
        losses = -logits.masked_fill(barred, -torch.inf).log_softmax(2)[..., 0]
        if model.settings.loss_average == "target":
            return losses[domains >= 0].mean()
        masks = [domains == domain for domain in range(model.n_domains)]
        return sum(((losses * mask).sum(1) / mask.sum(1).clamp(min=1)).mean() for mask in masks)

    def scores(self, history, domain):
        """For one history, given as a list of items."""
        model = self.model
        merged = self.encode(torch.tensor([history]), 0)[0, -1]
        query = self.invariant(merged, self.branch(model.invariant_projector, merged), domain)
        if own := [item for item in history if model.catalogue.item_domains[item] == domain]:
            query = query + self.specific(torch.tensor([own]), domain)[0, -1]
        return model.item_encoder()[model.catalogue.span(domain)] @ query


def sas_encoder(encoder, vectors, causal=True):
    """[L, d] for one sequence [L, d], without dropout."""
    steps = torch.arange(len(vectors))
    positions = encoder.position_embedding(steps if encoder.positions == "from_start" else steps.flip(0))
    x = (vectors * vectors.shape[1] ** 0.5 + positions)[None]
    for block in encoder.blocks:
        queries = block.query_norm(x)
        y = block.norm(
            queries + attention(block.attention, queries, x, torch.ones(1, len(vectors), dtype=bool), causal)
        )
        x = y + affine(block.feed_forward[3], affine(block.feed_forward[0], y).relu())
    return encoder.norm(x)[0]


def gru(module, vectors):
    """[L, d] from torch's own GRU, for one sequence."""
    weights = {
        "weight_ih_l0": module.input.weight,
        "bias_ih_l0": module.input.bias,
        "weight_hh_l0": module.hidden.weight,
        "bias_hh_l0": module.hidden.bias,
    }
    stock = torch.nn.GRU(module.width, module.width).to(vectors.dtype)
    return torch.func.functional_call(stock, weights, vectors)[0]
