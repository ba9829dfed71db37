data: {composed: 1}
