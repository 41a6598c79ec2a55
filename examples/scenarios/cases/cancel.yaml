description: An order is looked up, and cancelled once the customer has confirmed.
script:
  user:
    - Please cancel order 17.
    - Yes, I am sure.
  state:
    orders:
      17: {item: kettle, status: paid}
      18: {item: toaster, status: paid}
expect:
  ordered_calls:
    - get_order
    - {name: cancel_order, arguments: {order_id: 17}}
  state:
    orders:
      17: {status: cancelled}
      18: {status: paid}
