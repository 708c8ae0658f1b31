# Over ABXIPlus's defaults.
blend: true
use_text: auto
ensemble_size: 2
epochs: 10
