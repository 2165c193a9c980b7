"""llama-cpp-python's real server on 127.0.0.1, with the weights of a Hugging Face Llama network."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf

# An interpreter that has llama-cpp-python[server]. `.ci/run` installs one here.
PYTHON = Path(os.environ.get("HEEDMAP_LLAMA_PYTHON") or Path(__file__).parents[1] / ".venv-llama" / "bin" / "python")


def write_gguf(path, network, tokenizer, *, adds_start=False, pre="gpt-2", bits=32):
    """For a tokenizer that merges bytes. `pre` is llama.cpp's name for how it splits text first."""
    config, core = network.config, json.loads(tokenizer.backend_tokenizer.to_str())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    special = {at for at, token in tokenizer.added_tokens_decoder.items() if token.special}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    kinds = [gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in range(len(tokenizer))]
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in core["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(adds_start)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weights in network.state_dict().items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and transformers halves
            weights = weights.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType["Q8_0" if bits == 8 and weights.dim() == 2 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weights.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def llama_server(folder, files, **settings):
    """Its address. `files` are by the names that it serves them under."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    own = {"logits_all": True, "n_ctx": 512, "n_threads": 1, "n_threads_batch": 1, "verbose": False, **settings}
    models = [{"model": str(file), "model_alias": name, **own} for name, file in files.items()]
    (config := folder / "server.json").write_text(json.dumps({"host": "127.0.0.1", "port": port, "models": models}))
    url, log = f"http://127.0.0.1:{port}/v1", folder / "server.log"
    command = [PYTHON, "-I", "-m", "llama_cpp.server", "--config_file", config]
    environment = {name: value for name, value in os.environ.items() if name not in ("HOST", "PORT")}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process:
        try:
            while not _answers(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def _answers(url):
    with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/models"):
        return True
    return False
