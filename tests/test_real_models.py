"""What pretrained models bring that nano does not: dates, end tokens, towers, and their size."""

import asyncio
import json
import shutil
from datetime import date
from random import Random
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, TopKLogitsWarper, TopPLogitsWarper

from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.runtime import Runtime
from harness.models import cpu_linear, layers
from harness.models.adapters import Adapters
from harness.models.backbone import Backbone
from harness.models.chat import Chat
from harness.models.loading import load_tokenizer
from harness.sampling.base import Request
from harness.sampling.embedded import EmbeddedSampler
from harness.training.learner import Learner
from harness.training.packing import Example, token_logprobs
from harness.training.settings import LearnerSettings
from tests.helpers import NANO_FOLDER, VOCABULARY, tiny_adapters


def chat_of(template):
    tokenizer = load_tokenizer(NANO_FOLDER)
    ends = ["<|im_end|>", "<|im_start|>", "<|eot_id|>", "<think>", "</think>"]
    tokenizer.add_tokens(ends, special_tokens=True)
    tokenizer.chat_template = template
    return Chat(tokenizer)


@pytest.mark.parametrize("name", ["smollm3", "llama3_2"])
def test_no_prompt_holds_todays_date(published_template, name):
    chat, messages = chat_of(published_template(name)), [{"role": "user", "content": "Hi."}]
    today = date.today().strftime("%d %B %Y" if name == "smollm3" else "%d %b %Y")
    assert today in chat.tokenizer.apply_chat_template(messages, tokenize=False)
    assert today not in chat.decode(tuple(chat.prompt([("user", "Hi.")])))


def test_a_prompt_may_show_think_tags_without_switching_thinking_on(published_template):
    chat = chat_of(published_template("smollm3"))
    text = chat.decode(tuple(chat.prompt([("system", "Use <think></think>."), ("user", "Hi.")])))
    assert "Use <think></think>." in text and "/no_think" in text


def test_a_reply_ends_at_any_end_token_of_the_model(lite, tmp_path):
    model = shutil.copytree(NANO_FOLDER, tmp_path / "model")
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, 77]}))
    runtime = Runtime(resolve(flags({}, method="base", model=str(model))), lite)
    assert 77 in runtime.agent.chat.stop_tokens


def test_a_vision_tower_gets_no_adapters(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2}
    text = sizes | {"vocab_size": VOCABULARY, "num_key_value_heads": 1, "head_dim": 16}
    vision = sizes | {"image_size": 28, "patch_size": 14}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    assert any("vision" in name for name, _ in model.named_parameters())
    learner = Learner(Adapters(Backbone(model), 4, 4, 0), LearnerSettings())
    learner.adapters.add("solver")
    names = learner.adapters.parameters("solver")
    assert len(names) == 14 and all("language_model" in name for name in names)

    everywhere = LoraConfig(r=4, lora_alpha=4, target_modules="all-linear")
    get_peft_model(AutoModelForCausalLM.from_config(config), everywhere).save_pretrained(tmp_path)
    learner.restart(tmp_path)
    assert learner.adapters.start


@pytest.mark.parametrize(("temperature", "top_p", "top_k"), [(0, 1, 0), (0.7, 0.6, 0), (2, 0.8, 5)])
def test_truncated_sampling_equals_transformers(temperature, top_p, top_k):
    adapters, prompt = tiny_adapters(), [5, 6, 7]
    sampler = EmbeddedSampler(adapters)

    async def draw():
        asked = (
            Request(n, prompt, None, n, 1, frozenset(), temperature, top_p, top_k)
            for n in range(400)
        )
        return await asyncio.gather(*map(sampler.sample, asked))

    drawn = {sample.tokens[0]: sample.logprobs[0] for sample in asyncio.run(draw())}
    scores = adapters.backbone.logits(adapters.backbone.hidden([prompt], [[2]])) / (
        temperature or 1
    )
    scores = TopKLogitsWarper((top_k or VOCABULARY) if temperature else 1)(None, scores)
    expected = TopPLogitsWarper(top_p)(None, scores).log_softmax(-1)[0]
    kept = {token: float(p) for token, p in enumerate(expected) if p > -torch.inf}
    assert drawn == pytest.approx(kept, abs=1e-4)


@pytest.mark.parametrize("architecture", ["qwen3", "lfm2"])
def test_a_small_cache_gives_the_same_replies_within_its_size(architecture):
    adapters, peak = tiny_adapters(architecture), SimpleNamespace(bytes=0, episodes=0)
    size = 600 * adapters.backbone.cached_bytes

    async def episode(sampler, number):
        rng, tokens = Random(number), [1, 2, 3]
        for turn in range(rng.randint(1, 8)):
            tokens += rng.choices(range(VOCABULARY), k=rng.randint(1, 16))
            request = Request(number, tokens, adapters.current("solver"), turn, 4, frozenset())
            tokens = tokens + (await sampler.sample(request)).tokens
            stores = [store for layer in getattr(sampler._cache, "_layers", []) for store in layer]
            peak.bytes = max(peak.bytes, sum(store.nbytes for store in stores))
            peak.episodes = max(peak.episodes, len(sampler._sequences))
        sampler.release(number)
        return tokens

    async def play(sampler):
        return await asyncio.gather(*(episode(sampler, number) for number in range(24)))

    bounded, roomy = EmbeddedSampler(adapters, size / 2**30), EmbeddedSampler(adapters)
    replies = asyncio.run(play(bounded))
    assert peak.bytes <= size and 1 < peak.episodes < 24
    assert replies == asyncio.run(play(roomy)) and peak.episodes == 24
    assert bounded.tokens_computed < 1.5 * roomy.tokens_computed


def test_recomputed_layers_give_the_same_gradients_and_keep_less(monkeypatch):
    def backward(limit):
        monkeypatch.setattr(layers, "CPU_ACTIVATION_BYTES", limit)
        adapters, kept = tiny_adapters(), []
        examples = [Example([*range(30), n, n], [30, 31]) for n in (40, 50)]
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            loss = token_logprobs(adapters.backbone, examples).sum()
        loss.backward()
        gradients = [p.grad.flatten() for p in adapters.parameters("solver").values()]
        return torch.cat(gradients), sum(tensor.nbytes for tensor in kept)

    (plain, whole), (recomputed, little) = backward(2**31), backward(0)
    assert torch.equal(plain, recomputed) and little < whole / 4


@pytest.mark.parametrize("rows", [1, 7])
def test_the_product_for_a_few_rows_equals_torchs(rows, monkeypatch):
    monkeypatch.setattr(cpu_linear, "_is_amd", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    parts = torch.randn(rows, 512), torch.randn(512, 512), torch.randn(512)
    with torch.inference_mode():
        assert torch.allclose(
            cpu_linear.product(*parts), torch.nn.functional.linear(*parts), atol=1e-3
        )


def test_the_rate_rises_and_then_falls():
    settings = LearnerSettings(warmup_steps=2, decay=0.5)
    shares = [settings.rate_share(step, step / 8) for step in range(8)]
    assert shares == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert LearnerSettings().rate_share(0, 0.99) == 1


def test_stopping_early_gives_the_start_of_the_same_reply():
    sampler, request = EmbeddedSampler(tiny_adapters()), Request(0, [5, 6], None, 1, 9, frozenset())
    whole = asyncio.run(sampler.sample(request))
    short = asyncio.run(sampler.sample(request._replace(enough=lambda tokens: len(tokens) == 4)))
    assert (len(whole.tokens), short.tokens) == (9, whole.tokens[:4])
