"""Runs llama.cpp's converter on a canary. It takes the converter's path, then its arguments.

    python convert_with_llama_cpp.py llama.cpp/convert_hf_to_gguf.py CANARY --outfile canary.gguf

For some architectures the converter refuses every tokenizer whose hash it has not listed. This
answers that one question with "gpt-2", and changes nothing else.
"""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    script = Path(sys.argv.pop(1)).absolute()
    sys.path.insert(0, str(script.parent))
    converter = importlib.import_module(script.stem)
    for model_class in converter.ModelBase.__subclasses__():
        model_class.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
    converter.main()
