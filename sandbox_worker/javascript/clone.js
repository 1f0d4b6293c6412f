// structuredClone: a deep copy that keeps cycles and shared parts.
(function () {
  'use strict'
  function clone(value, copies) {
    if (typeof value === 'function' || typeof value === 'symbol' || value instanceof Promise) {
      throw new DOMException(`a ${value instanceof Promise ? 'promise' : typeof value} cannot be cloned`, 'DataCloneError')
    }
    if (typeof value !== 'object' || value === null) return value
    if (copies.has(value)) return copies.get(value)
    const copy = shell(value, copies)
    copies.set(value, copy)
    if (value instanceof Map) {
      for (const [key, item] of value) copy.set(clone(key, copies), clone(item, copies))
    } else if (value instanceof Set) {
      for (const item of value) copy.add(clone(item, copies))
    } else if (Array.isArray(copy) || Object.getPrototypeOf(copy) === Object.prototype) {
      for (const key of Object.keys(value)) {
        // Assignment would take a key named __proto__ for the prototype.
        const item = clone(value[key], copies)
        Object.defineProperty(copy, key, { value: item, writable: true, enumerable: true, configurable: true })
      }
    }
    return copy
  }

  function shell(value, copies) {
    if (Array.isArray(value)) return new Array(value.length)
    if (value instanceof Map) return new Map()
    if (value instanceof Set) return new Set()
    if (value instanceof Date) return new Date(value.getTime())
    if (value instanceof RegExp) return new RegExp(value)
    if (value instanceof ArrayBuffer) return value.slice(0)
    if (ArrayBuffer.isView(value)) {
      return new value.constructor(clone(value.buffer, copies), value.byteOffset, value.length ?? value.byteLength)
    }
    if (value instanceof Error) {
      const types = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError }
      return new (types[value.name] ?? Error)(value.message)
    }
    return [Boolean, Number, String].some(type => value instanceof type) ? Object(value.valueOf()) : {}
  }

  return { structuredClone: value => clone(value, new Map()) }
})
