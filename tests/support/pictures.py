import io

from PIL import Image


def picture(kind="png", size=(8, 6)):
    Image.new("RGB", size, "teal").save(data := io.BytesIO(), kind)
    return data.getvalue()
