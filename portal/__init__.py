from forwarding import forward

forward(__name__)
