functions:
  shop:
    url: ${SHOP_URL}
    headers: { Authorization: "Bearer ${SHOP_TOKEN}" }
    calls:
      orders:
        description: Every order of this month.
        method: GET
        path: /orders
        output:
          type: array
          items:
            type: object
            required: [id, customer, status, cents]
            properties:
              id: { type: integer }
              customer: { type: integer }
              status: { enum: [open, closed] }
              cents: { type: integer }
      shipment:
        description: Where one order's parcel is.
        method: GET
        path: /shipments/{id}
        input: &by_id
          type: object
          required: [id]
          properties: { id: { type: integer } }
        output:
          type: object
          required: [order, carrier, days_late]
          properties:
            order: { type: integer }
            carrier: { type: string }
            days_late: { type: integer, minimum: 0 }
      customer:
        description: One customer.
        method: GET
        path: /customers/{id}
        input: *by_id
        output:
          type: object
          required: [id, name, tier]
          properties:
            id: { type: integer }
            name: { type: string }
            tier: { enum: [gold, plain] }
