# At api.slack.com/apps, choose "Create New App" and "From a manifest", and paste this.
display_information:
  name: Perdure
  description: Start an agent's runs, approve its calls and read its answers.
features:
  bot_user:
    display_name: perdure
oauth_config:
  scopes:
    bot:
      - app_mentions:read # A mention starts a run.
      - channels:history # A reply goes on with it.
      - groups:history # The same in a private channel.
      - chat:write
      - files:write
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  event_subscriptions:
    bot_events:
      - app_mention
      - message.channels
      - message.groups
