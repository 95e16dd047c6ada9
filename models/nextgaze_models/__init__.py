"""The trained model bundles that ship with nextgaze, one folder each."""

DEFAULT_MODEL = "fast"
