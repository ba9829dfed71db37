"""The web page of `codance ui`, in Gradio: `server` serves the tabs `animate` and `scene`, over one `session`."""
