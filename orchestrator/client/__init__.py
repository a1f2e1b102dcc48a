"""The SDK. Each method is written once, as a coroutine; `twins` makes the blocking form of it.

A feature adds its methods as a class in a file of its own, like `files.Files`, and names that class
among the bases in `handles` or `clients`.
"""
