"""Gradient codes: assignment matrices, their decoders, and the errors that they leave."""

from mpigc.coding.adversary import (
    AdversarialError,
    adversarial_bound,
    adversarial_error,
    spectral_gap,
)
from mpigc.coding.codes import build_code, make_code
from mpigc.coding.decoders import FixedDecoder, build_decoder
from mpigc.coding.expectation import (
    RandomError,
    fixed_bound,
    random_error,
    random_errors,
    unbiased_bound,
)
from mpigc.coding.optimal import decoding_error, optimal_alpha, optimal_decoder, optimal_weights
from mpigc.coding.protocol import Code, Decoder, ExactTest

__all__ = [
    "AdversarialError",
    "Code",
    "Decoder",
    "ExactTest",
    "FixedDecoder",
    "RandomError",
    "adversarial_bound",
    "adversarial_error",
    "build_code",
    "build_decoder",
    "decoding_error",
    "fixed_bound",
    "make_code",
    "optimal_alpha",
    "optimal_decoder",
    "optimal_weights",
    "random_error",
    "random_errors",
    "spectral_gap",
    "unbiased_bound",
]
