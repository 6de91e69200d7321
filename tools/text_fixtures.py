"""python tools/text_fixtures.py

Writes tests/fixtures/text.jsonl: small tokenizers trained here, chat templates written here, and what tokenizers,
sentencepiece and transformers make of some texts and conversations with them.
"""

import base64
import io
import json
import pathlib
import random

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

FIXTURE = pathlib.Path(__file__).parent.parent / "tests" / "fixtures" / "text.jsonl"
FRAGMENTS = ["the", "The", "hello", "world", "user", "assistant", "name", "I'm", "we'LL", "naïve", "e\u0301"]
FRAGMENTS += ["1", "2345", "²", "٣", "日本語", "🦙", " ", " ", " ", "   ", "\n", "\r\n", "\t", "\u0085", "\ufeff"]
FRAGMENTS += [".", "!?", '"', '": "', '{"', '"}', '",', "<", ">", "<s", "<|", "aaaa"]
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"]
LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
LLAMA3 += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
chance = random.Random(1)


def texts(count, fragments):
    return ["".join(chance.choices(fragments, k=chance.randrange(10))) for _ in range(count)]


CORPUS = texts(2000, FRAGMENTS)
PLAIN = texts(25, FRAGMENTS + ["ß", "한"])
TEXTS = PLAIN + texts(12, FRAGMENTS[:4] + [" ", "\n", "<s>", "<|im_end|>", "<think>", "[INST]"] * 2)


def trained(model, trainer, words, decoder, normalizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, words, decoder
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in ["<think>", "</think>", "<tool_call>"]])
    return tokenizer


def with_start(tokenizer):
    start = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=start)
    return tokenizer


def byte_level(words, **options):
    trainer = trainers.BpeTrainer(vocab_size=340, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False)
    return trained(models.BPE(**options), trainer, words, decoders.ByteLevel())


def metaspace():
    """As Mistral's and Phi-3's: bytes for unknown characters, and a marker that takes the space after it."""
    first = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=370, special_tokens=first, show_progress=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    model = models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    tokenizer = trained(model, trainer, pre.Metaspace(prepend_scheme="first", split=False), decoders.Sequence(steps))
    written = json.loads(with_start(tokenizer).to_str())
    written["added_tokens"] = [each for each in written["added_tokens"] if each["content"] not in first[1:]]
    for each in written["added_tokens"]:
        each["rstrip"], each["lstrip"] = each["content"] == "<|im_end|>", each["content"] == "[INST]"
    return Tokenizer.from_str(json.dumps(written))


def word_level():
    trainer = trainers.WordLevelTrainer(vocab_size=20, special_tokens=["<unk>"], show_progress=False)
    return trained(models.WordLevel(unk_token="<unk>"), trainer, pre.Split(" ", "removed"), None, normalizers.NFC())


def sentencepiece_record():
    """A tokenizer.model, and the metadata of its GGUF."""
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 360, "byte_fallback": True, "normalization_rule_name": "identity"}
    options |= {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=model, **options)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(len(pieces))
    types = [2 if pieces.is_unknown(i) else 3 if pieces.is_control(i) else 6 if pieces.is_byte(i) else 1 for i in ids]
    scores = [pieces.get_score(i) - 0.5 for i in ids]
    metadata = {"model": "llama", "tokens": [pieces.id_to_piece(i) for i in ids], "scores": scores, "token_type": types}
    cases = [[each, pieces.encode(each)] for each in PLAIN]
    file = base64.b64encode(model.getvalue()).decode()
    return {"name": "sentencepiece", "file": file, "metadata": metadata, "cases": cases}


TEMPLATES = {
    # It looks into the content, and drops the thoughts of all but the last turn.
    "tags": r"""{{ bos_token }}
{%- if tools %}{{ '<|im_start|>system\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for turn in messages %}
  {%- set text = turn.content %}
  {%- if turn.role == 'assistant' and not loop.last %}
    {%- set text = text.split('</think>')[-1].lstrip('\n') %}
  {%- endif %}
  {{- '<|im_start|>' ~ turn.role ~ '\n' ~ (text | trim if turn.role == 'user' else text) }}
  {%- for call in turn.tool_calls %}
    {{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
    {{- '}</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
    # It has no heading for the assistant, puts the tools before the last question, and prints Python's values.
    "brackets": """{{ bos_token }}
{%- set last = namespace(at=0) %}
{%- for turn in messages %}{% if turn.role == 'user' %}{% set last.at = loop.index %}{% endif %}{% endfor %}
{%- for turn in messages %}
  {%- if turn.role != 'assistant' %}
    {{- '[' + 'INST]' }}{% if tools and loop.index == last.at %}{{ tools }}{% endif %}{{ turn.missing | trim }}
    {{- turn.content + '[/INST]' }}
  {%- elif 'tool_calls' in turn %}{{ '[TOOL_CALLS]' + [turn.tool_calls[0].function] | tojson + eos_token }}
  {%- else %}{{ turn.content + eos_token }}
  {%- endif %}
{%- endfor %}""",
}


def turns(*contents):
    return [{"role": ["user", "assistant"][at % 2], "content": content} for at, content in enumerate(contents)]


PARAMETERS = {"type": "object", "properties": {"city": {"description": "It's «one»"}}, "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Zürich", "days": [1, 2.5, None]}}}
CALLED = [{"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": '{"rain": true}'}]
CONVERSATIONS = [
    {"messages": turns("hello")},
    {"messages": turns("\x1c a < b [1] <|\u0085", "<think>hm</think>\n\n the world", "\ufeff日本語 🦙 <")},
    {"messages": turns("rain?") + CALLED, "tools": TOOLS},
]


def record(name, tokenizer):
    encoded = [tokenizer.encode(each).ids for each in TEXTS]
    cases = [[each, ids, tokenizer.decode(ids, skip_special_tokens=False)] for each, ids in zip(TEXTS, encoded)]
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    options = {"add_generation_prompt": True, "return_dict": False}
    chats = {
        template: [
            wrapped.apply_chat_template(each["messages"], each.get("tools"), chat_template=source, **options)
            for each in CONVERSATIONS
        ]
        for template, source in (TEMPLATES.items() if name in ["llama-bpe", "metaspace"] else [])
    }
    return {"name": name, "tokenizer": json.loads(tokenizer.to_str()), "cases": cases, "chats": chats}


llama3 = pre.Sequence([pre.Split(Regex(LLAMA3), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])
smollm = pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)])
records = [
    record("llama-bpe", with_start(byte_level(llama3, ignore_merges=True))),
    record("smollm", byte_level(smollm)),
    record("metaspace", metaspace()),
    record("words", word_level()),
    sentencepiece_record(),
    {"name": "chat", "templates": TEMPLATES, "conversations": CONVERSATIONS},
]
FIXTURE.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records))
