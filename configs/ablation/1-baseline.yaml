unbind: {pose: false, features: false}
model: {mask: false, text: false}
data: {text: null}
