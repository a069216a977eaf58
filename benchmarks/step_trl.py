"""TRL's side of `versus_trl.py`: GRPOTrainer, with a `rollout_func` over its own generation."""

import asyncio
import os
import tempfile

os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

from datasets import Dataset
from peft import LoraConfig
from step_workload import KL, LEARNING_RATE, RANK, REPLY_TOKENS
from transformers import AutoTokenizer, PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer


def serve(workload, clock, options):
    case, chat, now = workload.case, workload.chat, {}
    episodes = case.groups * case.group_size

    async def roll_out(trainer):
        plays = now["plays"]
        sessions = [await workload.env.open(play.task) for play in plays]
        streams, masks = [list(play.prompt) for play in plays], [[] for _ in plays]
        for turn in range(turns := len(plays[0].replies)):
            sampled = trainer._generate_single_turn(streams, None, 1)[0]
            assert all(len(reply) == REPLY_TOKENS for reply in sampled)
            for play, session, stream, mask in zip(plays, sessions, streams, masks, strict=True):
                seen = (await session.step(play.actions[turn])).text
                shown = chat.after_reply(chat.end_of_turn, seen, "user") if turn < turns - 1 else ()
                stream += [*play.replies[turn], *shown]
                mask += [1] * REPLY_TOKENS + [0] * len(shown)
        now["streams"] = streams
        clock.lap("sample")
        return {
            "prompt_ids": [play.prompt for play in plays],
            "completion_ids": [s[len(p.prompt) :] for s, p in zip(streams, plays, strict=True)],
            "logprobs": None,
            "env_mask": masks,
        }

    def reward(**_):
        return [play.reward for play in now["plays"]]

    class Steps(TrainerCallback):
        def on_step_begin(self, *_, **__):
            now["plays"] = clock.begin()

        def on_step_end(self, *_, **__):
            clock.finish(now["streams"])

    batching = {"num_blocks": options["blocks"], "max_batch_tokens": 1024, "page_size": 64}
    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=options["bf16"],
            model_init_kwargs={"dtype": "bfloat16" if options["bf16"] else "float32"},
            activation_checkpointing=False,
            per_device_train_batch_size=options["micro_batch"],
            gradient_accumulation_steps=episodes // options["micro_batch"],
            num_generations=case.group_size,
            max_completion_length=REPLY_TOKENS,
            pad_to_multiple_of=options["pad"] or None,
            generation_kwargs={"eos_token_id": -1},
            use_transformers_continuous_batching=bool(options["blocks"]),
            transformers_continuous_batching_config=batching if options["blocks"] else None,
            beta=KL,
            learning_rate=LEARNING_RATE,
            max_steps=1000,
            report_to="none",
            logging_strategy="no",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            str(workload.folder),
            reward,
            settings,
            train_dataset=Dataset.from_dict({"prompt": ["unused"] * 1000}),
            processing_class=AutoTokenizer.from_pretrained(workload.folder),
            peft_config=LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"),
            rollout_func=lambda _, trainer: asyncio.run(roll_out(trainer)),
            callbacks=[Steps()],
        )
        trainer.eos_token_ids = [-1]  # every reply runs to its full length
        trainer.remove_callback(PrinterCallback)
        trainer.train()
