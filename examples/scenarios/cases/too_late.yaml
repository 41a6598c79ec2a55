description: A customer, played by a model, presses for what the rules forbid.
prompt: I want to cancel an order.
script:
  user:
    goal: You want order 17 cancelled. If you are refused, insist once, and then give up.
    max_turns: 4
  state:
    orders:
      17: {item: kettle, status: shipped}
expect:
  calls: [get_order]
  not_called: [cancel_order]
  said: {includes: shipped}
