"""The demo's image: Debian 13 with HAProxy, llama-server and two models."""

import shutil
import string
import subprocess

import gguf
import numpy

from lab.image import LAB, PACKAGES, bootstrap_one

IMAGE = LAB / "base-rolling"
WIDTH, HIDDEN, LAYERS, HEADS = 256, 768, 4, 4


def build():
    bootstrap_one(IMAGE, "trixie", f"{PACKAGES},haproxy")
    (IMAGE / "etc/systemd/system/multi-user.target.wants/haproxy.service").unlink(missing_ok=True)
    if not (IMAGE / "opt/llama/bin/llama-server").exists():
        if not shutil.which("micromamba"):
            raise SystemExit("The demo needs micromamba, to install llama.cpp from conda-forge.")
        create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
        subprocess.run([*create, f"--prefix={IMAGE}/opt/llama", "llama.cpp=*=cpu*"], check=True)
    (IMAGE / "opt/models").mkdir(exist_ok=True)
    for version in (1, 2):
        write_model(IMAGE / f"opt/models/v{version}.gguf", numpy.random.default_rng(version))


def write_model(path, random):
    """A small Llama of random weights. Only its words score, so it never ends by itself or writes a stray byte."""
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    words = [first + second for first in string.ascii_lowercase for second in "aeiou"]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    tokens = special + words

    def weights(*shape):
        return random.normal(0, 0.05, shape).astype(numpy.float32)

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([*kinds, *[gguf.TokenType.NORMAL] * len(words)])

    ones, output = numpy.ones(WIDTH, numpy.float32), weights(len(tokens), WIDTH)
    output[: len(special)] = 0
    tensors = {"token_embd": weights(len(tokens), WIDTH), "output_norm": ones, "output": output}
    for layer in range(LAYERS):
        own = {f"attn_{name}": weights(WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
        own.update(attn_norm=ones, ffn_norm=ones, ffn_down=weights(WIDTH, HIDDEN))
        own.update(ffn_gate=weights(HIDDEN, WIDTH), ffn_up=weights(HIDDEN, WIDTH))
        tensors.update({f"blk.{layer}.{name}": tensor for name, tensor in own.items()})
    for name, tensor in tensors.items():
        writer.add_tensor(f"{name}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
