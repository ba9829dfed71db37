data: {animation: all}
