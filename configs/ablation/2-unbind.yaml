model: {mask: false, text: false}
data: {text: null}
