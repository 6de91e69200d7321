"""The Python side of tools/text_peer.ts. It reads a job as JSON, and writes what tokenizers and transformers give."""

import json
import sys

from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template


def rendered(template, case, tokens):
    """None if the template refuses the conversation."""
    try:
        options = {"tools": case.get("tools"), "chat_template": template, "add_generation_prompt": case["opensReply"]}
        return render_jinja_template([case["messages"]], **options, **tokens)[0][0]
    except Exception:
        return None


job = json.load(sys.stdin)
if "tokenizer" in job:
    tokenizer = Tokenizer.from_file(job["tokenizer"])
    encoded = [tokenizer.encode(text).ids for text in job["texts"]]
    json.dump([[ids, tokenizer.decode(ids, skip_special_tokens=False)] for ids in encoded], sys.stdout)
else:
    json.dump([[rendered(each, case, job["tokens"]) for case in job["cases"]] for each in job["templates"]], sys.stdout)
