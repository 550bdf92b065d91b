"""Thiry's patch classifier: nearest neighbors among patches, with no pretrained model.

The words that its modules use:

- An *entry* is a whitened patch in the dictionary. Each entry, and its negative, is a *channel*.
- A *position* is a place where a patch fits in an image. It *marks* its nearest channels.
- A *cell* pools neighboring positions. Its *counts* say how often each channel was marked there.
- The *head* turns an image's counts into class scores. It is the only part that is trained.
"""
