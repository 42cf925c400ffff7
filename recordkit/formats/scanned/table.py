"""Each dialect's container, extensions, guessed payload, and the payload that fields are written as."""

from __future__ import annotations

from recordkit.formats.containers.chunked import ELASTICDL, FLUID, PADDLE_GO
from recordkit.formats.containers.framed import SAGEMAKER
from recordkit.formats.containers.tfrecord import TFRECORD
from recordkit.formats.payloads.fluid import FLUID_ENCODER
from recordkit.formats.payloads.sagemaker import SAGEMAKER_ENCODER
from recordkit.formats.payloads.tf_example import TF_EXAMPLE_ENCODER
from recordkit.formats.scanned.dialect import ScannedDialect
from recordkit.formats.scanned.mxnet import MXNetDialect

_EXAMPLES = ("tf_sequence_example", TF_EXAMPLE_ENCODER)

DIALECTS = (
    ScannedDialect(FLUID, (".recordio",), "lod_tensors", FLUID_ENCODER),
    ScannedDialect(PADDLE_GO, (), *_EXAMPLES),
    ScannedDialect(ELASTICDL, (), *_EXAMPLES),
    MXNetDialect(),
    ScannedDialect(SAGEMAKER, (".pbr",), "sagemaker_record", SAGEMAKER_ENCODER),
    ScannedDialect(TFRECORD, (".tfrecord", ".tfrecords"), *_EXAMPLES),
    ScannedDialect(TFRECORD, (".tfrecord.gz", ".tfrecords.gz"), *_EXAMPLES, codec="gzip"),
    ScannedDialect(TFRECORD, (".tfrecord.zz", ".tfrecords.zz"), *_EXAMPLES, codec="zlib"),
)
