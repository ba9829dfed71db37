# With text and mixed data: the paper's full model.
model: {text: true}
