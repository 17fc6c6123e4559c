// Transcendental functions of f32 vectors. emit/dialect.h describes this format.
