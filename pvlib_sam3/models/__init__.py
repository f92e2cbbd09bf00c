"""SAM3 and SAM 2.1 behind one interface. Imports only what torch and transformers install."""
