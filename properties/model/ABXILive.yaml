# Over ABXIPlus's defaults.
blend: true
use_text: auto
ensemble_size: 1
epochs: 14
