// The page's side of the MCP Apps protocol: JSON-RPC with the frame that holds it.

class Host {
  #pending = new Map()
  #lastId = 0

  // `handlers` has a function for each of the host's methods that the page acts on.
  constructor(handlers) {
    addEventListener('message', ({ source, data }) => {
      if (source !== parent || data?.jsonrpc !== '2.0') return
      if (!data.method) return this.#pending.get(data.id)?.(data)
      const known = Object.hasOwn(handlers, data.method)
      if (known) handlers[data.method](data.params ?? {})
      if (data.id === undefined) return
      const error = { code: -32601, message: 'Method not found' }
      this.#post({ id: data.id, ...(known || data.method === 'ping' ? { result: {} } : { error }) })
    })
  }

  // Gives the host's context, such as its theme.
  async connect() {
    const { hostContext } = await this.request('ui/initialize', {
      protocolVersion: '2026-01-26',
      appInfo: { name: 'mcp-workflows', version: '1' },
      appCapabilities: { availableDisplayModes: ['inline', 'fullscreen'] },
    })
    this.#post({ method: 'ui/notifications/initialized', params: {} })
    new ResizeObserver(() => {
      const height = Math.ceil(document.body.getBoundingClientRect().height)
      this.#post({ method: 'ui/notifications/size-changed', params: { height } })
    }).observe(document.body)
    return hostContext ?? {}
  }

  request(method, params, seconds = 120) {
    const id = ++this.#lastId
    return new Promise((resolve, reject) => {
      const settle = ({ result, error }) => {
        clearTimeout(timer)
        this.#pending.delete(id)
        error ? reject(new Error(error.message)) : resolve(result)
      }
      const timer = setTimeout(settle, seconds * 1000, { error: { message: 'The client did not answer.' } })
      this.#pending.set(id, settle)
      this.#post({ id, method, params })
    })
  }

  // Throws the tool's own words if it refuses.
  async callTool(name, args, seconds) {
    const result = await this.request('tools/call', { name, arguments: args }, seconds)
    if (result.isError) throw new Error(textOf(result))
    return result
  }

  #post(message) {
    parent.postMessage({ jsonrpc: '2.0', ...message }, '*')
  }
}

const textOf = result => (result.content ?? []).map(part => part.text ?? '').join('\n')

