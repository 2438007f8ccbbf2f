import base64
import io
import json

from PIL import Image


def picture(kind="png", size=(8, 6)):
    Image.new("RGB", size, "teal").save(data := io.BytesIO(), kind)
    return data.getvalue()


def write_screenshot_and_notebook(folder):
    (folder / "shot.png").write_bytes(picture())
    output = {"output_type": "display_data", "data": {"image/png": base64.b64encode(picture()).decode()}}
    cell = {"cell_type": "code", "id": "plot", "source": "plot()", "outputs": [output]}
    (folder / "plot.ipynb").write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "cells": [cell]}))
