"""Looking tokens up in one rank's part of the vocabulary."""

import torch
from torch import Tensor

from lowland.ops.arguments import check_indices
from lowland.ops.declaration import operator


@operator(namespace="_C_ascend", opaque=True)
def get_masked_input_and_mask(
    input: Tensor,
    org_vocab_start_index: int,
    org_vocab_end_index: int,
    num_org_vocab_padding: int,
    added_vocab_start_index: int,
    added_vocab_end_index: int,
) -> tuple[Tensor, Tensor]:
    """Each token's row, where added tokens follow the padding; and whether it is another rank's, with row 0."""
    check_indices("input", input)
    is_original = (input >= org_vocab_start_index) & (input < org_vocab_end_index)
    is_added = (input >= added_vocab_start_index) & (input < added_vocab_end_index)
    first_added_row = org_vocab_end_index - org_vocab_start_index + num_org_vocab_padding
    rows = torch.where(is_original, input - org_vocab_start_index, input - added_vocab_start_index + first_added_row)
    is_foreign = ~(is_original | is_added)
    return rows.masked_fill(is_foreign, 0), is_foreign
