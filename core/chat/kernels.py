"""From marked UTF-8 to ids and masks, around the tokenizer's encoder. Positions count the bytes other than marks."""

import numpy as np

from tokenmill.arrays.kernels import inlined, kernel
from tokenmill.arrays.ragged import Array
from tokenmill.chat.marks import END_BYTE, ESCAPE_BYTE, START_BYTE

NO_TOKEN = -1
BARRED = 2  # in `trained`: no token that holds this byte is trained


@inlined
def _longest_control(data: Array, start: int, stop: int, trie: Array, ends: Array) -> tuple[int, int]:
    """Return the id and the length of the control token at `start`."""
    token, length, node = NO_TOKEN, 0, 0
    for at in range(start, stop):
        node = trie[node, data[at]]
        if node == 0:
            break
        if ends[node] != NO_TOKEN and (at + 1 == stop or data[at + 1] != ESCAPE_BYTE):
            token, length = ends[node], at + 1 - start
    return token, length


@kernel
def cut_at_controls(data: Array, offsets: Array, trie: Array, ends: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Cut each marked row into segments, each followed by a control token or by the row's end.

    `trie[node, byte]` is the next node or 0, and `ends[node]` the token spelled so far or NO_TOKEN. Returns the
    segments' bytes and offsets, the token after each segment, and for each byte other than a mark, its value and
    whether it is trained.
    """
    text, spelled, trained = np.empty_like(data), np.empty_like(data), np.empty_like(data)
    cuts, controls = [0], [NO_TOKEN]
    size = position = 0
    for row in range(len(offsets) - 1):
        at, stop, inside = offsets[row], offsets[row + 1], False
        while at < stop:
            byte = data[at]
            if byte >= START_BYTE:
                inside = byte == START_BYTE or (inside and byte != END_BYTE)
                at += 1
                continue
            token, length = _longest_control(data, at, stop, trie, ends) if trie[0, byte] else (NO_TOKEN, 0)
            if length:
                cuts.append(size)
                controls.append(token)
                spelled[position : position + length] = data[at : at + length]
                trained[position : position + length] = inside
            else:
                text[size] = spelled[position] = byte
                trained[position] = inside
                size, length = size + 1, 1
            at += length
            position += length
        cuts.append(size)
        controls.append(NO_TOKEN)
    return text[:size], np.array(cuts), np.array(controls)[1:], spelled[:position], trained[:position]


@kernel
def join_segments(
    ids: Array, id_offsets: Array, cuts: Array, controls: Array, trained: Array, token_sizes: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Join encoded segments and control tokens again. A token is trained if any byte is, and none is BARRED.

    Returns tokens, mask, each row's offsets in those and in `trained`, and whether each row's tokens are as long as
    its text. Where they are not, a normaliser changed it, and the row's mask means nothing.
    """
    rows = int((controls == NO_TOKEN).sum())
    tokens = np.empty(len(ids) + len(controls) - rows, np.uint32)
    mask = np.zeros(len(tokens), np.uint8)
    offsets, byte_offsets = np.zeros(rows + 1, np.int64), np.zeros(rows + 1, np.int64)
    aligned = np.ones(rows, np.bool_)
    row = count = position = 0
    for segment, control in enumerate(controls):
        stop = position + cuts[segment + 1] - cuts[segment]
        for token in ids[id_offsets[segment] : id_offsets[segment + 1]]:
            end = position + token_sizes[token]
            for at in range(position, min(end, stop)):
                if trained[at]:
                    mask[count] = trained[at] != BARRED
                    if trained[at] == BARRED:
                        break
            tokens[count] = token
            count, position = count + 1, end
        aligned[row] &= position == stop
        position = stop
        if control == NO_TOKEN:
            row += 1
            offsets[row], byte_offsets[row] = count, position
        else:
            tokens[count], mask[count] = control, trained[position] == 1
            count, position = count + 1, position + token_sizes[control]
    return tokens, mask, offsets, byte_offsets, aligned


@kernel
def spell(tokens: Array, table: Array, table_offsets: Array) -> tuple[Array, Array]:
    """Return the tokens' bytes back to back, and where each token starts."""
    starts = np.zeros(len(tokens) + 1, np.int64)
    for index, token in enumerate(tokens):
        starts[index + 1] = starts[index] + table_offsets[token + 1] - table_offsets[token]
    text = np.empty(starts[-1], np.uint8)
    for index, token in enumerate(tokens):
        for at in range(starts[index + 1] - starts[index]):
            text[starts[index] + at] = table[table_offsets[token] + at]
    return text, starts
