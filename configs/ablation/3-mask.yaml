model: {text: false}
data: {text: null}
