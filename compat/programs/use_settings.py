"""Makes a client with these settings as keyword arguments."""

from common import answer_with

from reprieve import Client

answer_with(lambda settings: Client(**settings).close())
