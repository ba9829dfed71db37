"""The web page. The server keeps files and jobs, and the browser the form. Start at `app.py` and `static/main.js`."""
