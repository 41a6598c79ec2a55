"""The built-in toolkits, which use only the public API of agent_runtime and its `support`.

Get them with `load_tools`. Only the names in the `__all__` of `citations` and `corpus` are public.
A toolkit's options are the parameters of its `toolkit` function, whose docstring describes them.
"""
