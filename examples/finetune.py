"""Fine-tune on a tokenmill chat dataset with the transformers Trainer.

    python examples/finetune.py DATASET_FOLDER --out tuned [--model MODEL] [--record NAME]

The shards must have been made with the model's tokenizer. Without --model, a tiny new Llama is trained.
With --record, the result enters the registry of TOKENMILL_HOME as model/NAME.
"""

import argparse
from collections.abc import Sequence

from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments, set_seed

from tokenmill.loader import TokenDataset, flatten
from tokenmill.storage import Registry


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune on a tokenmill chat dataset.")
    parser.add_argument("dataset", help="the folder or URL that `tokenmill show` calls path")
    parser.add_argument("--out", required=True, help="the folder for the trained model")
    parser.add_argument("--model", help="a causal model's folder or hub id")
    parser.add_argument("--record", metavar="NAME", help="the name to register the trained model under")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seq-len", type=int, default=1024)
    options = parser.parse_args(arguments)

    # Whole conversations are packed together, and the labels are -100 outside the assistant's turns.
    dataset = TokenDataset(options.dataset, split="train", seq_len=options.seq_len)
    print(dataset.stats)

    set_seed(0)
    if options.model:
        model = AutoModelForCausalLM.from_pretrained(options.model, use_safetensors=True)
    else:
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
        model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=dataset.vocab_size, **sizes))
    # With no cache and no attention mask, transformers keeps attention within the documents that position_ids mark.
    model.config.use_cache = False

    settings = TrainingArguments(
        options.out,
        max_steps=options.steps,
        per_device_train_batch_size=4,
        learning_rate=2e-5 if options.model else 3e-3,
        logging_steps=5,
        save_strategy="no",
        report_to="none",
    )
    # FlashAttention keeps documents apart only in a batch of one row.
    trainer = Trainer(model, settings, train_dataset=dataset, data_collator=flatten)
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    if options.record and trainer.is_world_process_zero():
        with Registry.open() as registry:
            print("Recorded", registry.record_model(options.out, options.record, [dataset.digest]).ref)


if __name__ == "__main__":
    main()
