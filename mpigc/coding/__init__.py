"""Gradient codes: assignment matrices, their decoders, and the errors that they leave."""

from mpigc.coding.codes import build_code, make_code
from mpigc.coding.decoders import FixedDecoder, build_decoder
from mpigc.coding.optimal import decoding_error, optimal_alpha, optimal_decoder, optimal_weights
from mpigc.coding.protocol import Code, Decoder, ExactTest

__all__ = [
    "Code",
    "Decoder",
    "ExactTest",
    "FixedDecoder",
    "build_code",
    "build_decoder",
    "decoding_error",
    "make_code",
    "optimal_alpha",
    "optimal_decoder",
    "optimal_weights",
]
