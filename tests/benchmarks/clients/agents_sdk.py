"""The OpenAI Agents SDK, set up by its environment alone."""

import asyncio

from agents import Agent, Runner, function_tool
from pydantic import BaseModel


class Tide(BaseModel):
    height: int


@function_tool
def tide(harbour: str) -> str:
    """Tells the tide."""
    return "High"


async def main():
    agent = Agent(name="Pilot", instructions="Be brief.", model="chat", tools=[tide])
    print((await Runner.run(agent, "Which tide is it?")).final_output)
    async for _ in Runner.run_streamed(agent, "Which tide is it?").stream_events():
        pass
    print((await Runner.run(agent.clone(output_type=Tide), "How high is it?")).final_output)


asyncio.run(main())
