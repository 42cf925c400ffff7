"""The ops. Each runs at once; inside `with Tape()` it is also recorded; inside `with Program()` it is appended.

Inputs may be arrays, tensors, parameters or a program's symbols. Each module holds one family, with every op's
function, kernel, shape inference and gradient side by side.
"""

from recordkit.ops.activations import exp, log, relu, sigmoid, softmax, sqrt, square, tanh
from recordkit.ops.attention import sequence_attention
from recordkit.ops.convolution import conv2d
from recordkit.ops.crf import crf_decoding, linear_chain_crf
from recordkit.ops.elementwise import elementwise_add, elementwise_div, elementwise_mul, elementwise_sub
from recordkit.ops.files import load, save
from recordkit.ops.indexing import gather, slice
from recordkit.ops.initializers import (
    dropout,
    fill_constant,
    gaussian_random,
    truncated_gaussian_random,
    uniform_random,
)
from recordkit.ops.layouts import transfer_layout
from recordkit.ops.losses import cross_entropy, sigmoid_cross_entropy_with_logits, softmax_with_cross_entropy
from recordkit.ops.normalization import batch_norm, layer_norm
from recordkit.ops.optimizers import adagrad, adam, momentum, sgd
from recordkit.ops.padding import sequence_mask, sequence_pad, sequence_unpad
from recordkit.ops.pooling import pool2d
from recordkit.ops.products import matmul, mul
from recordkit.ops.readers import (
    batch,
    create_recordio_file_reader,
    double_buffer,
    multi_pass,
    open_files,
    read,
    shuffle,
)
from recordkit.ops.recurrent import dynamic_gru, dynamic_lstm
from recordkit.ops.reductions import accuracy, mean, reduce_mean, reduce_sum, top_k
from recordkit.ops.sequence_reductions import sequence_conv, sequence_pool, sequence_softmax
from recordkit.ops.sequences import (
    lod_reset,
    sequence_concat,
    sequence_expand,
    sequence_expand_as,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
)
from recordkit.ops.shapes import cast, concat, reshape, stop_gradient, transpose
from recordkit.ops.sparse import (
    get_tensor_from_selected_rows,
    lookup_table,
    merge_selected_rows,
    scale,
    split_selected_rows,
    sum,
)
from recordkit.ops.tokens import sequence_enumerate, sequence_erase

__all__ = [
    "accuracy",
    "adagrad",
    "adam",
    "batch",
    "batch_norm",
    "cast",
    "concat",
    "conv2d",
    "create_recordio_file_reader",
    "crf_decoding",
    "cross_entropy",
    "double_buffer",
    "dropout",
    "dynamic_gru",
    "dynamic_lstm",
    "elementwise_add",
    "elementwise_div",
    "elementwise_mul",
    "elementwise_sub",
    "exp",
    "fill_constant",
    "gather",
    "gaussian_random",
    "get_tensor_from_selected_rows",
    "layer_norm",
    "linear_chain_crf",
    "load",
    "lod_reset",
    "log",
    "lookup_table",
    "matmul",
    "mean",
    "merge_selected_rows",
    "momentum",
    "mul",
    "multi_pass",
    "open_files",
    "pool2d",
    "read",
    "reduce_mean",
    "reduce_sum",
    "relu",
    "reshape",
    "save",
    "scale",
    "sequence_attention",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_erase",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
    "sgd",
    "shuffle",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "slice",
    "softmax",
    "softmax_with_cross_entropy",
    "split_selected_rows",
    "sqrt",
    "square",
    "stop_gradient",
    "sum",
    "tanh",
    "top_k",
    "transfer_layout",
    "transpose",
    "truncated_gaussian_random",
    "uniform_random",
]
